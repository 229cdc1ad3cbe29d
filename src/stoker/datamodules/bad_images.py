"""Stop at the images that are missing or cannot be read, or leave them out."""

import logging
from dataclasses import dataclass, field

from stoker.errors import DataError
from stoker.formats.dataset import Split
from stoker.images.decoding import Decoding
from stoker.images.screening import bad_images

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class BadImages:
    """The options `on_bad_image` and `max_bad_images`, and what they have found.

    Attributes:
        stops_at_missing: False for `check`, which lists missing files where a run would stop.
        causes: by path, for the splits that have been read.
    """

    skips: bool = False
    most: int = 0
    stops_at_missing: bool = True
    causes: dict[str, str] = field(default_factory=dict)
    _faults: dict[str, dict[int, str]] = field(default_factory=dict)

    def to_leave_out(self, split: Split, name: str, decoding: Decoding) -> list[int]:
        """The samples of the stored split `name` that are to be skipped."""
        named = dict.fromkeys(split.missing, "the file is missing")
        if not self.skips:
            if named and self.stops_at_missing:
                raise DataError(
                    f"There is no file under {split.store.root} for {split.missing[0]} ({len(named)} such).\n"
                    "Check the folder of images, or set on_bad_image=skip."
                )
            self.causes |= named
            return []
        if name not in self._faults:
            self._faults[name] = bad_images(split.store, decoding)
        named |= {split.store.describe(sample): cause for sample, cause in self._faults[name].items()}
        lines = [f"\n  {path}: {cause}" for path, cause in named.items()]
        if len(named) > self.most:
            raise DataError(
                f"{len(named)} of the {name} images cannot be read, more than max_bad_images={self.most}:"
                f"{''.join(lines[:3])}\nRepair them, or raise max_bad_images."
            )
        if named.keys() - self.causes.keys():
            log.warning("Skipping %d of the %s images, which cannot be read:%s", len(named), name, "".join(lines))
        self.causes |= named
        return list(self._faults[name])
