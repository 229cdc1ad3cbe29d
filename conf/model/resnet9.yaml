defaults:
  - stoker/classifier@_here_
  - _self_

_target_: stoker.models.ResNet9Classifier
width: 64
dropout: 0.0
