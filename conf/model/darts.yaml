defaults:
  - stoker/classifier@_here_
  - _self_

_target_: stoker.models.DartsClassifier
genotype: null
channels: 36
layers: 20
lr: 0.025
schedule: cosine
