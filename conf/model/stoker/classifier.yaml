num_classes: null # follows the data
optimizer: sgd
lr: null # follows the optimizer
momentum: 0.9
weight_decay: null # follows the optimizer
schedule: one_cycle
warmup: null # follows the schedule
label_smoothing: 0.0
init_from: null # a checkpoint whose weights alone are taken
