# @package _global_
# Search for a cell on the two halves of the train set, cut in file order as CDARTS does.
defaults:
  - override /data: cifar10
  - override /aug: basic
  - override /model: darts_search

autoaugment_variant: cdarts
data:
  split: search
  stratified: false
  paired: true
  batch_size: 64
  eval_batch_size: 500
trainer:
  max_epochs: 32
