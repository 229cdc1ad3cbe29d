cutout:
  _target_: stoker.transforms.Cutout
  length: null # half the image's side
  p: 1.0
