# @package _global_
# SimCLR with ResNet-50 on ImageNet, or on any photos with data=images. It uses AdamW where the paper has LARS.
defaults:
  - override /data: imagenet
  - override /aug: simclr
  - override /model: simclr

model:
  network: resnet50
  temperature: 0.1
trainer:
  max_epochs: 100
