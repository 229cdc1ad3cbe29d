"""Write a DataModule's dataset as a pack."""

import logging
import math
import shutil
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

import joblib
import numpy as np
from tqdm import tqdm
from xxhash import xxh3_64_intdigest

from stoker.datamodules import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.options import PathLike
from stoker.errors import BadImageError, ConfigError, DataError, ImageError
from stoker.formats.dataset import Split
from stoker.formats.packs import PackDataset, index_of
from stoker.images.encoding import Encoder
from stoker.storage import locked
from stoker.stores.caching import cache_path
from stoker.stores.locations import Location, entries_in, is_inside
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.packs.format import MANIFEST, UNFINISHED, Encoded, Encoding
from stoker.stores.packs.reader import Pack
from stoker.stores.packs.writer import SHARD_BYTES, PackWriter
from stoker.stores.roots import user_location
from stoker.stores.scanning import is_hidden
from stoker.workers import map_ahead, map_on_all_cores

log = logging.getLogger(__name__)

MAX_SAMPLES = 500  # for the estimate of the size


def pack(
    data: StokerDataModule, to: PathLike, mode: str = "exact", max_side: int | None = None, quality: int | None = None
) -> Path | str:
    """Write all the splits of a DataModule's dataset into the folder or the URL `to`, which then serves as a `root`.

    Called again, it goes on with an unfinished pack, and leaves a finished one as it is.

    Args:
        mode: `exact` is lossless. `jpeg` encodes the images anew, and `raw` stores their pixels.
        max_side: for `jpeg` and `raw`: larger images are scaled down to it.
        quality: for `jpeg`, from 1 to 100. By default 90.
    """
    encoder, contents = Encoder(mode, max_side, quality), data.contents
    root = user_location(to, getattr(data, "storage_options", None))
    if contents.dataset.why_not_packed:
        raise ConfigError(contents.dataset.why_not_packed)
    for store in contents.dataset.stores():
        for source in filter(None, (store.root, contents.dataset.root)):
            if is_inside(root.resolve(), source.resolve()):
                raise ConfigError(f"The pack would be inside the dataset {source}. Choose a folder outside it.")
    folder = root if isinstance(root, Path) else cache_path("uploads", root).with_suffix("")
    with locked(
        folder / "pack", "Free some space or choose another folder, and pack again: it goes on where it stopped."
    ):
        packer = _Packer(contents, encoder)
        if (root / UNFINISHED).is_file() or _is_empty(root):
            packer.write(folder, root if isinstance(root, ObjectPath) else None)
        elif (root / MANIFEST).is_file():
            packer.check_is_same(PackDataset(root))
        else:
            raise ConfigError(f"{root} is not empty.\nChoose a new folder for the pack.")
    written = Pack(user_location(to, getattr(data, "storage_options", None)))  # a bucket is seen anew
    if bad := np.count_nonzero(written.records["encoding"] == Encoding.BAD):
        log.warning("%d images cannot be read. Use the pack with on_bad_image=skip, which lists them.", bad)
    size = tqdm.format_sizeof(sum(written.about["shards"]), "B")
    log.info("The pack %s holds %s images in %s.", root, f"{packer.count:,}", size)
    return root if isinstance(root, Path) else str(to)


def _is_empty(root: Location) -> bool:
    with entries_in(root) as entries:
        return all(is_hidden(entry.name) for entry in entries)


class _Packer:
    def __init__(self, contents: Contents, encoder: Encoder) -> None:
        self._contents, self._encoder, dataset = contents, encoder, contents.dataset
        self._splits = [dataset.split(name) for name in dataset.split_names]
        self._starts = [0, *accumulate(len(split.store) for split in self._splits)]
        self.count = self._starts[-1]
        for name in dataset.split_names if not contents.bad_images.skips else ():
            contents.skipped_in(name)  # which refuses missing files
        self._about, self._arrays = index_of(dataset)
        self._settings = dict(vars(encoder))
        if encoder.mode != "exact":  # which then stores converted pixels
            conversion = {"bit_depth": contents.base_decoding.bit_depth, "alpha": contents.base_decoding.alpha}
            self._settings |= {name: value for name, value in conversion.items() if value is not None}

    def write(self, root: Path, bucket: ObjectPath | None) -> None:
        with PackWriter(root, self._settings, self._source, bucket) as writer:
            left = range(writer.count, self.count)
            self._check_space(root, left, SHARD_BYTES if bucket else math.inf)
            for records in map_on_all_cores(
                lambda part: [self._encode(left[row]) for row in part],
                len(left),
                f"Packing {bucket or root}",
                waits=any(split.store.is_remote for split in self._splits),
            ):
                for record in records:
                    writer.add(*record)
            writer.finish(
                self._about | {"settings": self._settings, "has_named_splits": self._contents.dataset.has_named_splits},
                self._arrays,
            )

    def check_is_same(self, packed: PackDataset) -> None:
        about, arrays = index_of(packed)
        is_same = (
            (about, packed.pack.about["settings"]) == (self._about, self._settings)
            and all(np.array_equal(arrays[name], values) for name, values in self._arrays.items())
            and packed.pack.records["source"].tolist() == list(map(self._source, range(self.count)))
        )
        if not is_same:
            raise ConfigError(
                f"{packed.pack.root} holds a pack that may be of other files or settings.\n"
                "Delete it, or choose another folder."
            )

    def _check_space(self, root: Path, records: range, most_held: float) -> None:
        samples = records[:: max(len(records) // MAX_SAMPLES, 32)]
        sizes = list(map_ahead(lambda record: len(self._encode(record)[0].contents), samples, joblib.cpu_count()))
        images = len(records) * sum(sizes) / max(len(sizes), 1)
        needed = min(images, most_held) + 80 * len(records) + sum(each.nbytes for each in self._arrays.values())
        free = shutil.disk_usage(root).free
        amounts = f"about {tqdm.format_sizeof(needed, 'B')}, and {tqdm.format_sizeof(free, 'B')} are free"
        if needed > free:
            raise DataError(f"The pack {root} needs {amounts}.\nFree some space, or use mode=jpeg with a max_side.")
        log.info("%s images are to be packed. They need %s.", f"{len(records):,}", amounts)

    def _locate(self, record: int) -> tuple[Split, int]:
        place = bisect_right(self._starts, record) - 1
        return self._splits[place], record - self._starts[place]

    def _source(self, record: int) -> int | None:
        if record >= self.count:
            return None
        split, sample = self._locate(record)
        return split.store.source_of(sample)

    def _encode(self, record: int) -> tuple[Encoded, int, int]:
        (split, sample), source = self._locate(record), self._source(record) or 0
        try:
            image = self._encoder.encode(split.store.read(sample), self._contents.decoding(split))
        except ImageError as error:
            if not (self._contents.bad_images.skips and isinstance(error, BadImageError)):
                raise split.store.error_for(sample, error) from error
            image = Encoded(str(error).encode(), Encoding.BAD)
        return image, xxh3_64_intdigest(image.contents), source
