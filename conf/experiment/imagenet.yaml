# @package _global_
# The classic ImageNet recipe: ResNet-50, 90 epochs of SGD.
defaults:
  - override /data: imagenet

data:
  global_batch_size: 256
model:
  optimizer: sgd
  weight_decay: 1.0e-4
trainer:
  max_epochs: 90
