defaults:
  - files
  - _self_

drop_last: true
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
format: null # or class_folders, split_folders, where the folders leave a doubt
val_labels: null
subset_classes: null
subset_fraction: 1.0
exif_orientation: true
