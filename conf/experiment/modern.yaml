# @package _global_
# The augmentation of torchvision's classification recipe, for any dataset: experiment=modern data=cifar100.
defaults:
  - override /aug: [trivialaugment, random_erasing, mixup, cutmix]

aug:
  trivialaugment:
    interpolation: bilinear
  random_erasing:
    p: 0.1
  mixup:
    alpha: 0.2
model:
  label_smoothing: 0.1
  schedule: cosine
  warmup: 0.02
trainer:
  max_epochs: 200
