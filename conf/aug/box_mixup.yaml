box_mixup:
  _target_: stoker.transforms.BoxMixup
  alpha: 32.0
  p: 0.5
