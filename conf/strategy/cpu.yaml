accelerator: cpu
strategy: auto
devices: 1
