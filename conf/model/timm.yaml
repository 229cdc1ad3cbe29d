defaults:
  - stoker/classifier@_here_
  - _self_

_target_: stoker.models.TimmClassifier
name: resnet18
pretrained: false
keep_head: null # if the classes are ImageNet's
mask_absent_classes: false # true scores ImageNet-A and ImageNet-R over their own classes
freeze_backbone: false
image_shape: null # follows the data
arguments: {} # for timm.create_model, as in +model.arguments.drop_rate=0.1
optimizer: adamw
schedule: cosine
warmup: 0.05
