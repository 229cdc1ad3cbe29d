"""Run with the simulator on the path: transfer and finishing on the device."""

import sys

from torch_npu import events

import stoker.npu  # noqa: F401
from finishing_cases import check_device_gives_the_hosts_values, check_hooks_see_finished_batches, hooked
from stoker import CIFARDataModule
from stoker.loading import streams
from support import quiet_trainer

root, on_npu = sys.argv[1], {"accelerator": "npu", "strategy": "npu"}
check_device_gives_the_hosts_values(root, "npu")
check_hooks_see_finished_batches(root, "npu", **on_npu)


def events_of_an_epoch(**options):
    events.clear()
    quiet_trainer(max_epochs=1, limit_val_batches=0, **on_npu).fit(
        hooked(), CIFARDataModule(root, batch_size=40, **options)
    )
    return events


streams.CHUNK_SAMPLES = 1  # a chunk for each batch
copy = ["torch.uint8 from pinned memory", "copy started"]
assert events_of_an_epoch() == [*copy, *copy, "copy awaited", *copy, "copy awaited", "copy awaited"]
assert events_of_an_epoch(preprocess_on="host") == ["torch.float32 from pinned memory"] * 3
print("all checked")
