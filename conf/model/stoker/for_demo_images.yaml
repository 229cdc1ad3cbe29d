defaults:
  - /model/resnet9_small@_here_
