cutmix:
  _target_: stoker.transforms.CutMix
  alpha: 1.0
  p: 1.0
