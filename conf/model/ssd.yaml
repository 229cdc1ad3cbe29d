defaults:
  - stoker/training@_here_
  - _self_

_target_: stoker.models.SSD
backbone: resnet34
pretrained: true
width: 256
anchors: null # follows the data
min_score: 0.05
nms_iou: 0.5
max_detections: 200
lr: 2.5e-3
lr_batch_size: 32
schedule: cosine
warmup: 0.05
