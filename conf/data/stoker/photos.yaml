defaults:
  - files
  - _self_

# For a dataset of your own in place of root: +data.train._target_=..., and the same for val and test.
columns: []
worker_type: auto # or threads, processes
task: null # follows the targets; or classification, multilabel, regression, unlabelled
# These four follow a pretrained model, or else are 224, bilinear, 0.875 and true.
image_size: null
interpolation: null
scale: null
keep_aspect_ratio: null
eval_image_size: null # that of training
eval_crop: center
eval_hflip: false
eval_vflip: false
crop_area: [0.08, 1.0]
val_labels: null
subset_classes: null
subset_fraction: 1.0
exif_orientation: true
