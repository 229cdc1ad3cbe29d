# @package _global_
# SimCLR on CIFAR-10 in a few minutes, with the paper's gentler jitter and no blur for such small images.
defaults:
  - override /data: cifar10
  - override /aug: simclr
  - override /model: simclr

aug:
  simclr:
    min_area: 0.3
    strength: 0.5
    blur: 0.0
data:
  batch_size: 256
model:
  width: 16
  lr: 0.005
trainer:
  max_epochs: 5
