defaults:
  - /model/timm@_here_
  - _self_

name: resnet50
