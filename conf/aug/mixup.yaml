mixup:
  _target_: stoker.transforms.Mixup
  alpha: 1.0
  p: 1.0
  switch_prob: null # with both, the probability of CutMix; otherwise they alternate
  label_smoothing: null
  partner: null # previous, or with switch_prob or repeats opposite
