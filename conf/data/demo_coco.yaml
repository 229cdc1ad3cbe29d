defaults:
  - stoker/boxes@_here_
  - _self_

_target_: stoker.datamodules.DemoCocoDataModule
image_size: 96
batch_size: 16
