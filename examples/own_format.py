"""A format of your own, for files named like `beagle_12.jpg`: `python examples/own_format.py FOLDER`."""

import sys
from pathlib import Path

from stoker import ImageDataModule
from stoker.formats import Dataset, Split
from stoker.stores import Files
from stoker.targets import Classes


def named_files(root: Path) -> Dataset:
    """Each file's class is its name, up to the last underscore."""
    paths = sorted(root.glob("*.jpg"))
    classes = Classes.from_names(path.stem.rpartition("_")[0] for path in paths)
    return Dataset({"train": Split(Files(paths), classes)})


if __name__ == "__main__":
    data = ImageDataModule(sys.argv[1], format=named_files, val_size=0.2)
    images, labels = next(iter(data.train_dataloader()))
    print(data, images.shape, labels, sep="\n")
