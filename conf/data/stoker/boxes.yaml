defaults:
  - files
  - _self_

batch_size: 32
normalize: null # dataset, or none with match=false
image_size: 300
train_annotations: null
train_images: null
val_annotations: null
val_images: null
test_annotations: null
test_images: null
match: true
anchors: null # follows image_size
crop: mlperf # or torchvision, null
zoom_out: false
jitter: true
train_on_crowds: false
drop_empty: never # or train, always
box_frame: auto # or upright, stored, stated
box_format: null # xywh; or xyxy, cxcywh, each also with _fractions or _percent
