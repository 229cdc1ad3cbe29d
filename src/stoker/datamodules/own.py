"""The options with which a DataModule takes a user's own datasets in place of a root."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from stoker import checks
from stoker.errors import ConfigError
from stoker.stores.items import Indexable

OWN_SPLITS = ("train", "val", "test")


@dataclass(kw_only=True, eq=False, repr=False)
class OwnDatasetOptions:
    """What the DataModules for any dataset take as well.

    Args:
        train: in place of `root`, anything with `__len__` and `__getitem__` that gives an image and its target, as a
            tuple or a dict. The image is a path, encoded bytes, a Pillow image or a uint8 array.
        val: the same for validation.
        test: the same for the test.
        worker_type: who calls `__getitem__`: `threads`, `processes`, or `auto` for processes if it is slow or random.
    """

    train: Indexable | None = None
    val: Indexable | None = None
    test: Indexable | None = None
    worker_type: str = "auto"

    _datasets: ClassVar[tuple[str, ...]] = OWN_SPLITS

    def _own(self, *unread: str) -> dict[str, Indexable]:
        """The datasets that were given, by split. Beside any, the options `unread` must not be set."""
        own = {name: given for name in OWN_SPLITS if (given := vars(self)[name]) is not None}
        if checks.choice("worker_type", self.worker_type, ("auto", "threads", "processes")) != "auto" and not own:
            raise ConfigError("Nothing reads worker_type beside root. Leave it unset.")
        for name in ("root", "format", "table", "split_column", *unread) if own else ():
            if vars(self)[name] is not None:
                raise ConfigError(f"Nothing reads {name} beside a dataset of your own. Leave it unset.")
        for name, dataset in own.items():
            is_indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
            if isinstance(dataset, str | Path | dict) or not is_indexable:
                raise ConfigError(
                    f"{name} takes a dataset with __len__ and __getitem__, not a {type(dataset).__name__}. "
                    "For a folder, set root."
                )
        return own
