defaults:
  - stoker/annotations@_here_
  - _self_

# For a dataset of your own in place of root: +data.train._target_=..., and the same for val and test.
_target_: stoker.DetectionDataModule
recipe: yolo # or detr, lsj, multiscale
image_size: null # the recipe's
eval_image_size: null
masks: false
target_format: xyxy # or xywh, cxcywh, each also with _fractions
normalize: none
batch_size: 16
worker_type: auto
