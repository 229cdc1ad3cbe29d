color_jitter:
  _target_: stoker.transforms.ColorJitter
  strength: 1.0 # scales the four below
  brightness: 0.4
  contrast: 0.4
  saturation: 0.4
  hue: 0.0
  p: 1.0
