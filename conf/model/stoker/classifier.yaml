defaults:
  - training
  - _self_

label_smoothing: 0.0
