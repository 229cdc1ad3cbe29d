defaults:
  - demo_imagenet
  - _self_

drop_last: false
