early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: null # follows metric
  mode: null # follows its name
  patience: 3 # validations without a gain
  min_delta: 0.0
