"""Run by torchrun: uses the DataModule in each way that ranks can, and writes what this rank saw as JSON."""

import json
import os
import sys
from pathlib import Path

import torch.distributed
from lightning import Fabric, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint

from own_datasets import own_scores
from stoker import CIFARDataModule, ImageNetDataModule, StokerError
from stoker.transforms import Cutout
from strangers import Stranger
from support import quiet_trainer

root, folder = map(Path, sys.argv[1:])
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
seen = {}


def data(**options):
    defaults = {"aug": Cutout(), "global_batch_size": 12, "val_size": 13, "with_ids": True, "seed": 0}
    return CIFARDataModule(root, **defaults | options)


def trainer(**options):
    return quiet_trainer(strategy="ddp", devices=ranks, max_epochs=2, num_sanity_val_steps=0, **options)


def ids(loader):
    return [batch[2].tolist() for batch in loader]


# First, while there is no process group.
bare, model = data(), Stranger()
fitter = trainer()
fitter.fit(model, bare.train_dataloader(), bare.val_dataloader())
seen["bare"], seen["bare score"] = model.trained, fitter.callback_metrics["mean_id"].item()

for sampler in (True, False):
    model = Stranger()
    saver = ModelCheckpoint(folder / str(sampler), "{step}", save_top_k=-1, every_n_train_steps=3)
    fitter = trainer(use_distributed_sampler=sampler, callbacks=[saver])
    fitter.fit(model, data())
    seen[f"fit {sampler}"] = model.trained
    seen["score in fit"] = fitter.callback_metrics["mean_id"].item()

model = Stranger(reads_length=True)
trainer().fit(model, data(), ckpt_path=folder / "one_process.ckpt")
seen["resumed"] = model.trained

model = Stranger()
trainer().fit(model, data(split="search", paired=True, val_size=None))
seen["paired"] = model.trained

for mode in ("validate", "test", "predict"):
    model = Stranger()
    scores = getattr(trainer(), mode)(model, datamodule=data())
    seen[mode] = model.evaluated
    seen[f"{mode} scores"] = scores[0] if mode != "predict" else None

seen["refusals"] = []
for options in ({"val_size": 1}, {"eval_batch_size": 1}, {"global_batch_size": 7}):
    try:
        trainer().validate(Stranger(), datamodule=data(**options))
    except StokerError as error:
        seen["refusals"].append(str(error))

seed_everything(rank, verbose=False)  # as many scripts do
loader = data(seed=None).train_dataloader()
seen["plain"] = ids(loader) + ids(loader)
seen["arch"] = ids(data(split="search", val_size=None).arch_dataloader())
seen["unsharded"] = ids(data().test_dataloader(shard=False))

photos = {"on_bad_image": "skip", "weights": "balanced", "subset_fraction": 0.8, "with_ids": True, "seed": 0}
model = Stranger()
trainer().fit(model, ImageNetDataModule(folder / "photos", 32, global_batch_size=6, **photos))
seen["photos"] = model.trained

seen["own scores"] = own_scores(trainer)

fabric = Fabric(accelerator="cpu", strategy="ddp", devices=ranks)
fabric.launch()
seen["fabric"] = ids(data().train_dataloader(device=fabric.device))

(folder / f"{rank}.json").write_text(json.dumps(seen))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
