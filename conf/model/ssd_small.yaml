defaults:
  - ssd
  - _self_

backbone: test_resnet
pretrained: false
width: 32
optimizer: adamw
lr: 3.0e-3
lr_batch_size: null
