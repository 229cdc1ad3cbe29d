mixup:
  _target_: stoker.transforms.Mixup
  alpha: 1.0
  p: 1.0
