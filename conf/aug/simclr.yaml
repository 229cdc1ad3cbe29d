simclr:
  _target_: stoker.transforms.Views.simclr
  size: null # the data's
  min_area: 0.08
  strength: 1.0
  blur: 0.5
