defaults:
  - common
  - _self_

_target_: stoker.CIFARDataModule
split: augment
search_fraction: 0.5
stratified: true
paired: false
download: true
mirrors: null
md5: null
