defaults:
  - _self_
  - data: demo
  - aug: basic
  - model: stoker/for_${data}
  - strategy: auto
  - logger: csv
  - callbacks: none
  - experiment: null
  - override hydra/job_logging: stdout

mode: fit # or validate, test, predict
seed: 0
ckpt_path: null # a file, or auto for this run's own
metric: null # chooses best.ckpt and is returned to a sweeper; val/acc, val/map or val/loss by default
metric_direction: null # minimize or maximize, for a metric whose name does not tell

checkpoint:
  folder: null # checkpoints/ in the output folder; or another, or a URL such as s3://bucket/run
  storage_options: {} # by default the data's
  every_minutes: 10
  every_n_steps: null

data_wait: # the DataWait callback, or null for none
  advise_above: 0.1

check: # for `stoker check`
  json: null

preview: # for `stoker preview`
  to: preview.png
  split: null # the first that the data has
  samples: 6
  epochs: 5

pack: # for `stoker pack`
  to: null
  mode: exact # or jpeg, raw
  max_side: null
  quality: null # 90

# Arguments of Lightning's Trainer. Any other takes a +, as in +trainer.profiler=simple.
trainer:
  max_epochs: 15
  max_steps: -1
  max_time: null
  devices: null # the launcher's, or else the strategy's
  num_nodes: null
  precision: 32-true
  accumulate_grad_batches: 1
  gradient_clip_val: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 2
  log_every_n_steps: null # 50, or fewer in a short run
  fast_dev_run: false
  overfit_batches: 0.0
  deterministic: null
  benchmark: null
  sync_batchnorm: false
  enable_progress_bar: true
  enable_model_summary: false

hydra:
  job:
    name: stoker
  run:
    dir: ${stoker.folder:outputs}
  sweep:
    dir: ${stoker.folder:multirun}
  callbacks:
    sweep_watcher:
      _target_: stoker.cli.sweeps.SweepWatcher
  help:
    template: |
      Stoker: fast, exact training data for PyTorch Lightning.

        python train.py data=cifar10 aug=cutout
        python train.py 'aug=[autoaugment,cutout]' aug.cutout.length=8
        python train.py -m aug=basic,cutout seed=0,1

      == Groups (group=option) ==
      ${stoker.groups:}

      == Keys (key=value) ==
      $CONFIG
      --hydra-help lists Hydra's own flags.
