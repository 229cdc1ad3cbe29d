"""Keep a checkpoint from being scored on held-out images that it was trained on."""

import base64
import binascii
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.errors import ResumeError
from stoker.formats.dataset import Split

log = logging.getLogger(__name__)


def describe(held_out: Split) -> str:
    """The held-out files, for a checkpoint: a 64-bit hash of each name, as base64. Empty if they are not files."""
    if held_out.store.root is None:
        return ""
    return base64.b64encode(_name_hashes(held_out).tobytes()).decode()


def as_in_checkpoint(train: Split, held_out: Split, saved: Mapping[str, Any], current: Mapping[str, Any]) -> Split:
    """The samples that the run with the state `saved` held out, which is `held_out` if nothing has changed.

    One more file deals the whole split anew, so then they are found by their names.
    """
    same_data = saved["dataset"] == current["dataset"]
    if same_data and saved["split"] == current["split"]:
        return held_out
    wanted = _decoded(saved.get("held_out", ""))
    if same_data and len(wanted) and np.isin(_name_hashes(held_out), wanted).all():
        return held_out
    if not same_data and len(wanted) and held_out.store.root is not None:
        everything = held_out.changed(ids=np.union1d(train.ids, held_out.ids))
        found = everything.ids[np.isin(_name_hashes(everything), wanted)]
        if len(found) == len(wanted):
            log.warning(
                "The train folder has changed. Validation keeps the %d images that the run held out.", len(found)
            )
            return held_out.changed(ids=found)
    what = "split" if same_data else "dataset"
    raise ResumeError(
        f"The checkpoint may have been trained on these validation images, as the {what} has changed. "
        f"The checkpoint has {saved[what]}; this run has {current[what]}.\n"
        "Use its data, val_size and split_seed, or leave val_size unset and give a val split that it has not seen."
    )


def _name_hashes(split: Split) -> NDArray[np.uint64]:
    names = map(split.store.name, split.ids.tolist())
    return np.array([xxh3_64_intdigest(name.encode(errors="surrogateescape")) for name in names], "<u8")


def _decoded(text: str) -> NDArray[np.uint64]:
    try:
        return np.frombuffer(base64.b64decode(text), "<u8")
    except (binascii.Error, ValueError):
        return np.empty(0, np.uint64)
