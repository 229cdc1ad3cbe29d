defaults:
  - common
  - _self_

format: null # told from the root
table: null
image_column: null
target: null
split_column: null
data_config: null
classes: null
unlabelled: null
on_bad_image: error
max_bad_images: 100
max_pixels: 250000000
bit_depth: null # 8 to 16: the bits that 16-bit images use
alpha: null # or drop, white, black
eval_cache_gb: null
train_cache_gb: null # 0 decodes the images again in each epoch
storage_options: {} # for a root in a bucket, as in +data.storage_options.profile=lab
disk_cache: null
disk_cache_gb: null
