none:
  _target_: stoker.transforms.NoAugmentation
