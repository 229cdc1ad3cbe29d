defaults:
  - common
  - _self_

data_config: null
classes: null
unlabelled: null
on_bad_image: error
max_bad_images: 100
max_pixels: 250000000
eval_cache_gb: null
