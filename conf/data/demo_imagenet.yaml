defaults:
  - stoker/photos@_here_
  - _self_

_target_: stoker.datamodules.DemoImageNetDataModule
image_size: 32
crop_area: [0.6, 1.0]
batch_size: 32
drop_last: true
