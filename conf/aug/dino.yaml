dino:
  _target_: stoker.transforms.Views.dino
  size: null # the data's
  local_size: null # 96 for each 224 of size
  local_views: 6
  strength: 1.0
