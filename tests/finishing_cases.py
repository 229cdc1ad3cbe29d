"""Checks of finishing on a device, shared by the CUDA tests and the simulated NPU's."""

from unittest.mock import patch

import torch

from stoker import CIFARDataModule
from stoker.transforms import CutMix, Cutout, Dequantize, Mixup, RandomErasing, floats
from strangers import Stranger
from support import quiet_trainer

CASES = [
    {"aug": Cutout()},
    {"aug": [RandomErasing(value=2.0), RandomErasing(value="random")], "normalize": "per_image"},
    {"aug": Dequantize(), "normalize": "symmetric", "output": {"layout": "nhwc", "pad_channel": True}},
    {"aug": [Mixup(), CutMix()], "output": {"layout": "channels_last", "bgr": True}, "dtype": "bfloat16"},
    {"dtype": "uint8", "output": {"layout": "nhwc", "bgr": True}},
    {"device_batches": {"devices": 2, "steps": 2}, "dtype": "float16", "output": {"pad_channel": True}},
]


def check_device_gives_the_hosts_values(root, device):
    for options in CASES:
        host, on_device, moved = (
            CIFARDataModule(root, batch_size=16, preprocess_on=place, **options).train_dataloader(device=target)
            for place, target in [("host", None), ("device", device), ("host", device)]
        )
        with patch.object(floats, "_suits_kernels", return_value=False):  # or the CPU would run the host's code twice
            on_device = list(on_device)
        for batches in zip(host, on_device, moved, strict=True):
            columns = (batch.values() if isinstance(batch, dict) else batch for batch in batches)
            for expected, *others in zip(*columns, strict=True):
                for found in others:
                    assert found.device.type == device
                    torch.testing.assert_close(found.cpu(), expected, check_stride=True)


def hooked(*hooks):
    """A model with these transfer hooks. `seen` has the images' device type and dtype at each, and in the step."""

    def recording(name):
        def hook(self, batch, *arguments):
            self.seen[name] = batch[0].device.type, batch[0].dtype
            self.mean = batch[0].float().mean().item()
            return getattr(Stranger, name)(self, batch, *arguments)

        return hook

    def training_step(self, batch, batch_idx):
        self.seen["step"] = batch[0].device.type, batch[0].dtype
        return self.layer(batch[0].flatten(1)).sum()

    return type(
        "Hooked", (Stranger,), {"seen": {}, "training_step": training_step} | {name: recording(name) for name in hooks}
    )()


def check_hooks_see_finished_batches(root, device, **trainer_options):
    before, transfer, after = "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"
    for place, hooks, first_sees in [
        ("auto", (after,), device),
        ("auto", (before, after), "cpu"),
        ("auto", (transfer,), "cpu"),
        ("host", (before, transfer, after), "cpu"),
        ("device", (before, transfer, after), device),
    ]:
        model = hooked(*hooks)
        trainer = quiet_trainer(max_epochs=1, limit_val_batches=0, precision="bf16-true", devices=1, **trainer_options)
        trainer.fit(model, CIFARDataModule(root, preprocess_on=place))
        assert model.seen == {
            name: (first_sees if name in (before, transfer) else device, torch.bfloat16) for name in (*hooks, "step")
        }
        assert abs(model.mean) < 1
