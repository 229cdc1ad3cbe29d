accelerator: gpu
strategy: auto
devices: 1
