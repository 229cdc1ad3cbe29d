defaults:
  - stoker/training@_here_
  - _self_

_target_: stoker.models.Segmenter
name: deeplabv3_resnet50 # any of torchvision's segmentation models
pretrained: true # the backbone
ignore_index: null # follows the data
arguments: {} # for torchvision, as in +model.arguments.aux_loss=true
optimizer: adamw
lr: 2.0e-4
schedule: cosine
warmup: 0.05
