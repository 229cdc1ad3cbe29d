defaults:
  - stoker/training@_here_
  - _self_

_target_: stoker.models.Detector
name: fcos # or retinanet, faster_rcnn, mask_rcnn on the backbone below; or any of torchvision's detectors
backbone: resnet50 # a timm model
pretrained: true # the backbone
width: 256
arguments: {} # for torchvision, as in +model.arguments.score_thresh=0.05
optimizer: adamw
lr: 2.0e-4
schedule: cosine
warmup: 0.05
