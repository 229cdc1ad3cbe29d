randaugment:
  _target_: stoker.transforms.RandAugment
  num_ops: 2
  magnitude: 9 # 0 to 30
  interpolation: nearest
  fill: 0
