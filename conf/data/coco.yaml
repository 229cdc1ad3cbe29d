defaults:
  - stoker/boxes@_here_
  - _self_

_target_: stoker.CocoDataModule
