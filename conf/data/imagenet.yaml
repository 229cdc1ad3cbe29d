defaults:
  - stoker/photos@_here_
  - _self_

_target_: stoker.ImageNetDataModule
drop_last: true
