"""Run with the simulator on the path: the NPU classes under a stock Trainer."""

import os
import sys

import pytest
import torch

import stoker.npu
from stoker import CIFARDataModule, StokerError
from strangers import Stranger
from support import quiet_trainer


class Observed(Stranger):
    def training_step(self, batch, batch_idx):
        self.seen = batch[0].device, self.layer.weight.device, torch.is_autocast_enabled("npu")
        return torch.nn.functional.cross_entropy(self.layer(batch[0].flatten(1)), batch[1])


def fit(**options):
    model = Observed()
    quiet_trainer(max_epochs=1, **{"accelerator": "npu", "strategy": "npu"} | options).fit(
        model, CIFARDataModule(sys.argv[1])
    )
    return model.seen


assert stoker.npu.NPUAccelerator.is_available()
first, second = torch.device("npu:0"), torch.device("npu:1")
assert fit(devices=1) == (first, first, False)
assert fit(devices=[1], precision="16-mixed") == (second, second, True)
assert fit(devices="1,", precision="bf16-mixed", accelerator=stoker.npu.NPUAccelerator()) == (second, second, True)

for message, options in {
    "would train on cpu": {"strategy": "auto", "devices": 1},
    "cannot run on CPUAccelerator": {"accelerator": "cpu"},
    "number of NPUs must be": {"devices": 3},
    "names an NPU twice": {"devices": [0, 0]},
}.items():
    with pytest.raises(StokerError, match=message):
        fit(**options)

os.environ["NPU_LACKS_BF16"] = "1"
with pytest.raises(StokerError, match="no bfloat16"):
    fit(devices=1, precision="bf16-mixed")
os.environ["NPU_COUNT"] = "0"
with pytest.raises(StokerError, match="finds no device"):
    fit(devices=1)
print("all checked")
