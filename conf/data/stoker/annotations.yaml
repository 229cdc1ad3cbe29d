defaults:
  - files
  - _self_

train_annotations: null
train_images: null
val_annotations: null
val_images: null
test_annotations: null
test_images: null
train_on_crowds: false
drop_empty: never # or train, always
box_frame: auto # or upright, stored, stated
box_format: null # xywh; or xyxy, cxcywh, each also with _fractions or _percent
