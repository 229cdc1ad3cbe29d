rotation:
  _target_: stoker.transforms.RandomRotation
  degrees: 15
  interpolation: bilinear
  fill: 0
  p: 1.0
