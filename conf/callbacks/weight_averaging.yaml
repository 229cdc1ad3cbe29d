# Validation, checkpoints and the final scores use a moving average of the weights.
weight_averaging:
  _target_: lightning.pytorch.callbacks.EMAWeightAveraging
  decay: 0.99
