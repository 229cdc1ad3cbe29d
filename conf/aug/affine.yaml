affine:
  _target_: stoker.transforms.RandomAffine
  degrees: 10
  translate: 0.1
  scale: [0.9, 1.1]
  shear: 0
  interpolation: bilinear
  fill: 0
  p: 1.0
