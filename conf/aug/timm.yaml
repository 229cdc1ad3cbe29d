timm:
  _target_: stoker.transforms.TimmAugment
  config: rand-m9-mstd0.5-inc1
  interpolation: null # the data's
  fill: null # the data's mean
