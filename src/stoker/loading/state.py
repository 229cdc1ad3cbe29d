"""What a checkpoint records about the data, and whether a run may go on from it."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from stoker.errors import ResumeError

VERSION = 1

# What must not change, by key in the state: its name for the user, and the remedy.
_FIXED = {
    "classes": ("class map", "Use the data that it was trained on"),
    "dataset": ("dataset", "Use the data that it was trained on"),
    "split": ("split", "Use the same split, val_size, fold, group_by and split_seed"),
    "shuffle": ("shuffling", "Set shuffle={saved}"),
    "blocks": ("shuffling by blocks", "Use the same shuffle and block_size"),
    "weights": ("weighting", "Use the same weights"),
    "repeats": ("number of repeats", "Set repeats={saved}"),
    "is_grouped": ("grouping by aspect", "Use the same recipe"),
    "seed": ("seed", "Set seed={saved}"),
}


Count = Annotated[int, msgspec.Meta(ge=0)]


class _State(msgspec.Struct):
    """The types of a state's entries. Those with a default are not in every state."""

    classes: list[str]
    dataset: str
    split: str
    shuffle: bool
    weights: str | None
    seed: Count
    global_batch_size: Count
    mid_epoch: bool = False
    epoch: Count = 0
    step: Count = 0
    held_out: str = ""
    preprocessing: str = ""
    task: str = ""
    root: str = ""
    repeats: Count = 1
    is_grouped: bool = False
    blocks: Count | None = None


def state_of(identity: Mapping[str, object], seed: int, global_batch_size: int) -> dict[str, Any]:
    """What the states of a DataModule and of a loader have in common."""
    return {**identity, "version": VERSION, "seed": seed, "global_batch_size": global_batch_size}


def is_state(value: object) -> bool:
    """Whether this entry of a checkpoint is meant as the state of a DataModule or a loader."""
    return isinstance(value, Mapping) and {"version", "classes", "split"} <= value.keys()


def check_state(saved: Any) -> None:
    """Refuse a state of another version, or one whose entries have other types than Stoker writes."""
    version = saved.get("version") if isinstance(saved, Mapping) else None
    if not isinstance(version, int) or version != VERSION:
        raise ResumeError(
            f"The checkpoint's data state has version {version!r:.40}, and this Stoker reads version {VERSION}."
            "\nUpgrade Stoker, or load the weights alone."
        )
    try:
        msgspec.convert(saved, _State)
    except msgspec.ValidationError as error:
        raise ResumeError(f"The checkpoint's data state is not valid: {error}.\nLoad the weights alone.") from None


def check_resumable(saved: Mapping[str, Any], current: Mapping[str, Any], *, mid_epoch: bool) -> None:
    """Refuse to go on from `saved` with anything that would change which samples come next."""
    saved, current = ({"repeats": 1, "is_grouped": False, "blocks": None, **state} for state in (saved, current))
    for key, (name, remedy) in _FIXED.items():
        if saved[key] != current[key]:
            raise ResumeError(
                f"Cannot resume: the {name} has changed. {_difference(saved[key], current[key])}\n"
                f"{remedy.format(saved=saved[key])}, or start a new run."
            )
    if mid_epoch and saved["global_batch_size"] != current["global_batch_size"]:
        raise ResumeError(
            "Cannot resume in the middle of an epoch: the global batch size has changed. "
            f"{_difference(saved['global_batch_size'], current['global_batch_size'])}\n"
            f"Set global_batch_size={saved['global_batch_size']}, or resume from the end of an epoch."
        )


def check_labels_keep_their_meaning(saved: Mapping[str, Any], classes: list[str]) -> None:
    """Evaluating on other data is fine, unless a class that the checkpoint knows has another label there."""
    labels = {name: label for label, name in enumerate(saved["classes"])}
    if saved["classes"] != classes and any(labels.get(name, label) != label for label, name in enumerate(classes)):
        raise ResumeError(
            f"The class map has changed, so labels would be shifted. {_difference(saved['classes'], classes)}\n"
            "Use data with the classes that it was trained on."
        )


def _difference(saved: Any, current: Any) -> str:
    if isinstance(saved, list):
        if len(saved) != len(current):
            return f"The checkpoint has {len(saved)} classes; this run has {len(current)}."
        label = next(label for label, name in enumerate(saved) if name != current[label])
        return f"Label {label} is {saved[label]!r} in the checkpoint and {current[label]!r} in this run."
    return f"The checkpoint has {saved}; this run has {current}."
