# @package _global_
# Graphcore's device mode: black padding and a crop, bytes across the bus, and each image standardised by its own
# statistics, padding included. Every batch has the same shape.
defaults:
  - override /data: cifar10

data:
  normalize: per_image
  preprocess_on: device
  drop_last: true
  device_batches:
    devices: 1
    steps: null
