# @package _global_
# DeiT-S on ImageNet (Touvron et al., 2021), without distillation.
defaults:
  - override /data: imagenet
  - override /aug: [timm, random_erasing, mixup, cutmix]
  - override /model: timm

aug:
  random_erasing:
    p: 0.25
    value: random
  mixup:
    alpha: 0.8
    switch_prob: 0.5
    label_smoothing: 0.1
data:
  global_batch_size: 1024
  interpolation: bicubic
  repeats: 3
model:
  name: deit_small_patch16_224
  arguments:
    drop_path_rate: 0.1
  lr: 5.0e-4
  lr_batch_size: 512
  weight_decay: 0.05
  warmup: 0.0167 # five epochs
trainer:
  max_epochs: 300
