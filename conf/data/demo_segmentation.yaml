defaults:
  - segmentation
  - _self_

_target_: stoker.datamodules.DemoSegmentationDataModule
image_size: 96
scale_range: [0.8, 1.2]
