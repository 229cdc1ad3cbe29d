num_classes: null # follows the data
optimizer: sgd
lr: null # follows the optimizer
lr_batch_size: null # scales lr from this global batch size to the real one
momentum: 0.9
nesterov: true
weight_decay: null # follows the optimizer
schedule: one_cycle
warmup: null # follows the schedule
decay_epochs: [] # lr falls to a tenth after each
init_from: null # a checkpoint whose weights alone are taken
