"""Write a DataModule's dataset as a pack."""

import logging
import shutil
from bisect import bisect_right
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import joblib
import numpy as np
from tqdm import tqdm
from xxhash import xxh3_64_intdigest

from stoker.datamodules import StokerDataModule
from stoker.datamodules.photos import PathLike, PhotoDataModule
from stoker.errors import ConfigError, DataError
from stoker.loading.workers import map_ahead
from stoker.sources.image_errors import BadImageError, ImageError
from stoker.sources.listing import Listing
from stoker.sources.packs.datasets import PackContents
from stoker.sources.packs.encoding import Encoded, Encoder
from stoker.sources.packs.format import MANIFEST, UNFINISHED, Encoding
from stoker.sources.packs.reader import Pack, PackedListing
from stoker.sources.packs.writer import PackWriter
from stoker.sources.scanning import is_hidden
from stoker.sources.stamps import stamp
from stoker.storage import locked, user_path

log = logging.getLogger(__name__)

IMAGES_PER_TASK = 8
MAX_SAMPLES = 500  # for the estimate of the size


def pack(
    data: StokerDataModule, to: PathLike, mode: str = "exact", max_side: int | None = None, quality: int | None = None
) -> Path:
    """Write all the splits of an ImageNet or COCO DataModule into the folder `to`, which then serves as its `root`.

    Called again, it goes on with an unfinished pack, and leaves a finished one as it is.

    Args:
        mode: `exact` is lossless. `jpeg` encodes the images anew, and `raw` stores their pixels.
        max_side: for `jpeg` and `raw`: larger images are scaled down to it.
        quality: for `jpeg`, from 1 to 100. By default 90.
    """
    if not isinstance(data, PhotoDataModule):
        raise ConfigError("This dataset is held in memory, which is faster than any pack. Packs are for image files.")
    encoder, root, contents = Encoder(mode, max_side, quality), user_path(to), data.pack_contents()
    _check_places(root, contents, data.root)
    with locked(
        root / "pack", "Free some space or choose another folder, and pack again: it goes on where it stopped."
    ):
        packer = _Packer(data, contents, encoder)
        if (root / MANIFEST).exists() and not (root / UNFINISHED).exists():
            packer.check_is_same(Pack(root))
        elif not (root / UNFINISHED).exists() and not all(is_hidden(path.name) for path in root.iterdir()):
            raise ConfigError(f"{root} is not empty.\nChoose a new folder for the pack.")
        else:
            packer.write(root)
    size = sum(path.stat().st_size for path in root.iterdir())
    log.info("The pack %s holds %s images in %s.", root, f"{packer.count:,}", tqdm.format_sizeof(size, "B"))
    return root


def _check_places(root: Path, contents: PackContents, source_root: Path | None) -> None:
    if any(isinstance(listing, PackedListing) for listing in contents.listings.values()):
        raise ConfigError(f"{source_root} is a pack already. Set root to the original images.")
    for source in (source_root, *(listing.root for listing in contents.listings.values())):
        if source and root.resolve().is_relative_to(source.resolve()):
            raise ConfigError(f"The pack would be inside the dataset {source}. Choose a folder outside it.")


class _Packer:
    def __init__(self, data: PhotoDataModule, contents: PackContents, encoder: Encoder) -> None:
        self._data, self._contents, self._encoder = data, contents, encoder
        self._listings = list(contents.listings.values())
        self._starts = [0, *accumulate(map(len, contents.listings.values()))]
        # The other modes store converted pixels, so there these options are part of the pack.
        conversion = {} if encoder.mode == "exact" else {"bit_depth": data.bit_depth, "alpha": data.alpha}
        self._settings = vars(encoder) | {name: value for name, value in conversion.items() if value is not None}
        self._about = contents.about | {"settings": self._settings}
        self.count = self._starts[-1]

    def write(self, root: Path) -> None:
        with PackWriter(root, self._settings, self._source) as writer:
            self._check_space(root, range(writer.count, self.count))
            firsts = range(writer.count, self.count, IMAGES_PER_TASK)
            tasks = (range(first, min(first + IMAGES_PER_TASK, self.count)) for first in firsts)
            progress = tqdm(desc=f"Packing {root}", total=self.count, initial=writer.count, unit=" images", delay=1)
            with progress, closing(map_ahead(self._encode_all, tasks, joblib.cpu_count())) as encoded:
                for records in encoded:
                    for record in records:
                        writer.add(*record)
                    progress.update(len(records))
            writer.finish(self._about, self._contents.arrays)
        if bad := np.count_nonzero(Pack(root).records["encoding"] == Encoding.BAD):
            log.warning("%d images cannot be read. Use the pack with on_bad_image=skip, which lists them.", bad)

    def check_is_same(self, packed: Pack) -> None:
        arrays = packed.arrays("")
        same = all(packed.about.get(key) == value for key, value in self._about.items())
        same = same and all(
            arrays[name].tobytes() == values.tobytes() for name, values in self._contents.arrays.items()
        )
        if not same or packed.records["source"].tolist() != list(map(self._source, range(self.count))):
            raise ConfigError(
                f"{packed.root} holds a pack of other files or settings.\nDelete it, or choose another folder."
            )

    def _check_space(self, root: Path, records: range) -> None:
        samples = records[:: max(len(records) // MAX_SAMPLES, 32)]
        sizes = list(map_ahead(lambda record: len(self._encode(record)[0].contents), samples, joblib.cpu_count()))
        needed = len(records) * (sum(sizes) / max(len(sizes), 1) + 80) + sum(
            each.nbytes for each in self._contents.arrays.values()
        )
        free = shutil.disk_usage(root).free
        amounts = f"about {tqdm.format_sizeof(needed, 'B')}, and {tqdm.format_sizeof(free, 'B')} are free"
        if needed > free:
            raise DataError(f"The pack {root} needs {amounts}.\nFree some space, or use mode=jpeg with a max_side.")
        log.info("%s images are to be packed. They need %s.", f"{len(records):,}", amounts)

    def _locate(self, record: int) -> tuple[Listing, int]:
        split = bisect_right(self._starts, record) - 1
        return self._listings[split], record - self._starts[split]

    def _source(self, record: int) -> int | None:
        """Changes if the record's file does."""
        if record >= self.count:
            return None
        listing, file = self._locate(record)
        path, offset, _ = listing.locate(file)
        return xxh3_64_intdigest(ascii((path, offset, *stamp(path))).encode())

    def _encode_all(self, records: range) -> list[tuple[Encoded, int, int]]:
        return list(map(self._encode, records))

    def _encode(self, record: int) -> tuple[Encoded, int, int]:
        (listing, file), source = self._locate(record), self._source(record) or 0
        try:
            image = self._encoder.encode(listing.read(file), self._data.decoding)
        except ImageError as error:
            if self._data.on_bad_image == "error" or not isinstance(error, BadImageError):
                raise listing.error_for(file, error) from error
            image = Encoded(str(error).encode(), Encoding.BAD)
        return image, xxh3_64_intdigest(image.contents), source
