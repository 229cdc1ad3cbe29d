# @package _global_
# A search small enough for a laptop. It shows the workflow; its cell is not one to keep.
defaults:
  - cdarts_search
  - _self_

data:
  batch_size: 32
model:
  channels: 8
  layers: 3
  nodes: 2
trainer:
  max_epochs: 2
  limit_train_batches: 75
  limit_val_batches: 2
