blur:
  _target_: stoker.transforms.GaussianBlur
  sigma: [0.1, 2.0]
  p: 0.5
  kernel_size: null # Pillow's blur; an odd number gives torchvision's
