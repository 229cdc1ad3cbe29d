defaults:
  - training
  - _self_

label_smoothing: 0.0
task: null # follows the data
target_scale: null # for regression; follows the data
