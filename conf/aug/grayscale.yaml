grayscale:
  _target_: stoker.transforms.Grayscale
  p: 0.2
