defaults:
  - resnet9
  - _self_

width: 16
