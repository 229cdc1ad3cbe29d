"""CIFAR as Hugging Face has it: PNGs in Parquet or Arrow files. They are decoded once, and kept in the cache."""

from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.formats.cifar.versions import IMAGE_SHAPE
from stoker.formats.shards.dataset import indexed, shards_version
from stoker.formats.shards.finding import Shards, by_split, shards_at
from stoker.formats.shards.huggingface import schema_of
from stoker.formats.tables.cells import classes
from stoker.formats.tables.headers import TableOptions
from stoker.formats.tables.reading import features_of, names_in
from stoker.images.decoding import Decoding, open_image
from stoker.images.fetching import naming
from stoker.stores.arrays import Arrays
from stoker.stores.caching import cache_path, cached_for

CACHE_VERSION = 1
HUB_FOLDERS = ("", "plain_text", "cifar100", "data")


class CifarShards:
    """The train and test shards of a dataset whose column `label_column` has the classes `class_names`."""

    def __init__(self, shards: Shards, label_column: str, class_names: list[str]) -> None:
        self._shards, self._label_column, self.class_names = shards, label_column, class_names

    @classmethod
    def under(cls, roots: list[Path], label_column: str, num_classes: int) -> "CifarShards | None":
        """Those in the first of `roots` that has any with CIFAR's columns. A folder of many datasets has others."""
        for folder in (root / name for root in roots for name in HUB_FOLDERS):
            has_own = next(folder.glob("*.parquet"), None) or (folder / "dataset_dict.json").is_file()
            if has_own and (
                shards := shards_at(
                    folder, (".parquet", ".arrow"), depth=2 if (folder / "dataset_dict.json").is_file() else 1
                )
            ):
                features = features_of(schema_of(shards.root / shards.files[0]))
                if "img" in features and len(names := names_in(features.get(label_column)) or []) == num_classes:
                    return cls(shards, label_column, names)
        return None

    def read_images(self, split: str) -> tuple[Arrays, np.ndarray]:
        """A split's images and labels."""
        if not (files := by_split(self._shards).get(split)):
            raise DataError(f"There are no {split} shards in {self._shards.root}.\nFetch them.")
        shards = self._shards._replace(files=files)
        path = cache_path("cifar", shards.root.resolve(), files, CACHE_VERSION)
        arrays = cached_for(path, shards_version(shards), lambda: self._decoded(shards))
        return Arrays(arrays["images"], arrays["names"].tolist()), arrays["labels"]

    def _decoded(self, shards: Shards) -> dict[str, np.ndarray]:
        store, table, _ = indexed(shards, TableOptions(image_column="img", target=self._label_column))
        images = np.empty((len(store), *IMAGE_SHAPE), np.uint8)
        for sample in range(len(store)):
            with naming(store, sample):
                pixels = open_image(store.read(sample), Decoding()).whole().transpose(2, 0, 1)
            if pixels.shape != IMAGE_SHAPE:
                raise DataError(f"{store.describe(sample)} is not of CIFAR's size.\nUse data=images.")
            images[sample] = pixels
        labels = classes(table, self._label_column).labels
        return {"images": images, "labels": labels, "names": np.array(list(store.names))}
