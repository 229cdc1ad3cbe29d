defaults:
  - detector
  - _self_

backbone: test_resnet
pretrained: false
width: 32
lr: 3.0e-3
