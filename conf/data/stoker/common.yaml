_convert_: all
root: null
aug: ${oc.select:aug,null}
geometry: null
normalize: dataset
channels: 3 # or 1 for grey
batch_size: 128
global_batch_size: null
eval_batch_size: null
shuffle: true # or false, blocks
block_size: null
weights: null
repeats: 1
size_schedule: null # as in {0: 160, 70: 192}
aug_epochs: null # as in {mixup: [0, 90]}
schedule_length: null # follows trainer.max_epochs
drop_last: false
dtype: float32
output:
  layout: nchw
  pad_channel: false
  bgr: false
  value_range: 1
device_batches: null
preprocess_on: auto
num_workers: null
seed: ${oc.select:seed,null}
val_size: null
folds: null
fold: null
group_by: null # a column, or folder
split_seed: 0
with_ids: false
test_curve: false
predict_on: null
