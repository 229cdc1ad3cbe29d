# @package _global_
# Train the cell in model.genotype from scratch on the whole train set.
defaults:
  - override /data: cifar10
  - override /aug: cutout
  - override /model: darts

autoaugment_variant: cdarts
data:
  eval_batch_size: 500
trainer:
  max_epochs: 600
  gradient_clip_val: 5.0
