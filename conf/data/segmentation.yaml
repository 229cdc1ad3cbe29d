defaults:
  - stoker/files@_here_
  - _self_

# For a dataset of your own in place of root: +data.train._target_=..., and the same for val and test.
_target_: stoker.SegmentationDataModule
image_size: 512
eval_image_size: null
scale_range: [0.5, 2.0]
mask_folder: null
mask_values: null # as in {0: background, 255: crack}
ignore_value: null
ignore_index: 255
exif_orientation: true
batch_size: 16
with_ids: true # by which scores find the masks at their own size
worker_type: auto
