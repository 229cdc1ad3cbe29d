# Needs the wandb extra.
_target_: lightning.pytorch.loggers.WandbLogger
save_dir: null # the run's folder
project: stoker
name: null
offline: false
