byol:
  _target_: stoker.transforms.Views.byol
  size: null # the data's
  min_area: 0.08
  strength: 1.0
