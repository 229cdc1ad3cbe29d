defaults:
  - annotations
  - _self_

batch_size: 32
normalize: null # dataset, or none with match=false
image_size: 300
match: true
anchors: null # follows image_size
crop: mlperf # or torchvision, null
zoom_out: false
jitter: true
