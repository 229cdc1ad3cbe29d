accelerator: auto
strategy: auto
devices: 1
