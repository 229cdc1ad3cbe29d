defaults:
  - stoker/classifier@_here_
  - _self_

_target_: stoker.models.DartsSearch
channels: 16
layers: 5
nodes: 4
arch_lr: 3.0e-4
arch_weight_decay: 1.0e-3
warmup_epochs: 0
lr: 0.025
weight_decay: 3.0e-4
schedule: cosine
