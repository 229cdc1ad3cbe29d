defaults:
  - data: demo
  - aug: basic
  - strategy: auto
  - _self_

hydra:
  searchpath: [pkg://stoker.conf]

seed: 0
epochs: 2
data:
  batch_size: 32
model: # any LightningModule
  _target_: stoker.models.ResNet9Classifier
  width: 8
