defaults:
  - stoker/training@_here_
  - _self_

_target_: stoker.models.SimCLR
network: resnet9 # or a name for timm
width: 64 # of resnet9
image_shape: null # follows the data
projection: 128
temperature: 0.2
neighbours: 20
bank_size: 50000
optimizer: adamw
schedule: cosine
warmup: 0.05
