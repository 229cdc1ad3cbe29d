# @package _global_
# Fit a pretrained model with a new head to the class folders in data.root.
# model.freeze_backbone=true trains the head alone.
defaults:
  - override /data: imagenet
  - override /model: timm

data:
  batch_size: 32
  drop_last: false
  val_size: auto
  crop_area: [0.5, 1.0]
model:
  name: resnet18.a1_in1k
  pretrained: true
  keep_head: false
trainer:
  max_epochs: 10
