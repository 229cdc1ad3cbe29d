accelerator: cpu
strategy: ddp
devices: 2
