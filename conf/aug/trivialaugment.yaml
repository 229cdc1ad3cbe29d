trivialaugment:
  _target_: stoker.transforms.TrivialAugment
  strength: 1.0
  interpolation: nearest
  fill: 0
