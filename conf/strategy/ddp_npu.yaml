accelerator: npu
strategy: ddp_npu
devices: auto
