accelerator: gpu
strategy: ddp
devices: auto
