defaults:
  - detection
  - _self_

_target_: stoker.datamodules.DemoDetectionDataModule
image_size: 96
