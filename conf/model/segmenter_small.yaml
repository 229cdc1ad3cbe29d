defaults:
  - segmenter
  - _self_

name: lraspp_mobilenet_v3_large
pretrained: false
lr: 5.0e-3
