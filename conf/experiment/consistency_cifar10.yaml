# @package _global_
# The batches of OpenAI's consistency models: [-1, 1], flipped, shaped [devices, steps, batch, H, W, C].
# aug=dequantize adds uniform dequantisation.
defaults:
  - override /data: cifar10
  - override /model: consistency

data:
  geometry:
    - _target_: stoker.transforms.RandomHorizontalFlip
  normalize: symmetric
  global_batch_size: 128
  drop_last: true
  with_ids: true
  device_batches:
    devices: 1
    steps: 5
