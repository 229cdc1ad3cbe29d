accelerator: npu
strategy: npu
devices: 1
