defaults:
  - /model/resnet9@_here_
