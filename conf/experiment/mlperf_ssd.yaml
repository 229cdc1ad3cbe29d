# @package _global_
# MLPerf's SSD300 benchmark, with its log. It needs the mlperf extra.
defaults:
  - override /data: coco

data:
  train_on_crowds: true
  drop_empty: always
model:
  nesterov: false
  schedule: constant
  warmup: 0
  decay_epochs: [40, 50]
trainer:
  max_epochs: 80
  check_val_every_n_epoch: 5
  num_sanity_val_steps: 0
  callbacks:
    mlperf:
      _target_: stoker.callbacks.MLPerfLog
      target: 0.23
