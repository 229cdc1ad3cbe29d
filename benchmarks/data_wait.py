"""What the DataWait callback adds to a training step: `python benchmarks/data_wait.py`."""

import time

from lightning.pytorch import Trainer

from corners import QUIET, IdleModel
from stoker import CIFARDataModule
from stoker.callbacks import DataWait

STEPS = 1000


def microseconds_per_step(callbacks: list) -> float:
    trainer, start = Trainer(max_steps=STEPS, callbacks=callbacks, **QUIET), time.perf_counter()
    trainer.fit(IdleModel(), CIFARDataModule(name="demo", batch_size=1))
    return (time.perf_counter() - start) / STEPS * 1e6


if __name__ == "__main__":
    # The least of many, since the difference is far below the noise.
    without, watched = map(
        min, zip(*((microseconds_per_step([]), microseconds_per_step([DataWait()])) for _ in range(20)), strict=True)
    )
    print(f"A step that does nothing takes {without:.0f} us, and {watched:.0f} us with DataWait.")
