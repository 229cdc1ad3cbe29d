solarize:
  _target_: stoker.transforms.Solarize
  threshold: 128
  p: 0.5
