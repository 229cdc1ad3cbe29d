# @package _global_
# CIFAR-10 on a laptop in a few minutes. A run this short does better with a gentle crop and no Cutout.
defaults:
  - override /data: cifar10
  - override /model: resnet9_small

data:
  geometry:
    - _target_: stoker.transforms.RandomCrop
      padding: 2
    - _target_: stoker.transforms.RandomHorizontalFlip
model:
  lr: 0.4
  label_smoothing: 0.1
trainer:
  max_epochs: 6
