"""Shards beside their own libraries and beside folders: `python benchmarks/shards.py JPEG_FOLDER`.

It needs `datasets`, and times `webdataset` if that is installed.
"""

import argparse
import io
import tarfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import pyarrow.parquet
import torch

from harness import CORES, Row, jpegs_in, report
from imagenet import BATCH_SIZE, linked, stoker_loader, torchvision_transform

SAMPLES, SHARDS, CLASSES = 1280, 8, 10


def hub_table(images: Sequence[bytes]) -> datasets.Dataset:
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(CLASSES))
    cells = [{"bytes": image, "path": f"{number}.jpg"} for number, image in enumerate(images)]
    return datasets.Dataset.from_dict(
        {"image": cells, "label": [number % CLASSES for number in range(len(images))]}, features
    )


def write_tar(path: Path, images: Iterable[bytes]) -> None:
    with tarfile.open(path, "w") as tar:
        for number, image in enumerate(images):
            for ending, contents in (("jpg", image), ("cls", b"%d" % (number % CLASSES))):
                info = tarfile.TarInfo(f"{path.stem}_{number}.{ending}")
                info.size = len(contents)
                tar.addfile(info, io.BytesIO(contents))


def write_shards(root: Path, files: list[Path], samples: int = SAMPLES) -> None:
    """Into parquet, snappy, arrow and tars. A tail makes each image unique, or a dictionary would hold repeats once."""
    images = [files[number % len(files)].read_bytes() + b"%d" % number for number in range(samples)]
    for kind in ("snappy", "tars"):
        (root / kind).mkdir(parents=True)
    for shard in range(SHARDS):
        table = hub_table(images[shard::SHARDS])
        table.to_parquet(root / f"parquet/train-{shard:05}.parquet")
        pyarrow.parquet.write_table(table.data.table, root / f"snappy/train-{shard:05}.parquet", row_group_size=100)
        write_tar(root / f"tars/train-{shard:05}.tar", images[shard::SHARDS])
    hub_table(images).save_to_disk(root / "arrow/train", num_shards=SHARDS)


def _transformed(transform: Any, rows: dict[str, list]) -> dict[str, list]:
    return {"image": [transform(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}


def _as_pair(rows: list[dict]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.utils.data.default_collate(rows).values())


def datasets_loader(root: Path) -> Iterable:
    """It first copies Parquet files into Arrow files of its own, which is not timed."""
    if root.name == "arrow":
        dataset = datasets.load_from_disk(root / "train")
    else:
        dataset = datasets.Dataset.from_parquet(str(root / "*.parquet"), cache_dir=str(root.parent / "copies"))
    dataset.set_transform(partial(_transformed, torchvision_transform(224, True, "uint8")))
    return torch.utils.data.DataLoader(
        dataset, BATCH_SIZE, True, num_workers=CORES, persistent_workers=True, collate_fn=_as_pair
    )


def webdataset_loader(urls: list[str]) -> Iterable:
    import webdataset

    samples = webdataset.WebDataset(urls, shardshuffle=SHARDS).shuffle(100).decode("pil").to_tuple("jpg", "cls")
    samples = samples.map_tuple(torchvision_transform(224, True, "uint8"), int)
    return torch.utils.data.DataLoader(samples, BATCH_SIZE, num_workers=CORES, persistent_workers=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs")
    files = jpegs_in(parser.parse_args().photos)
    datasets.disable_progress_bars()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        write_shards(scratch, files)
        ours = partial(stoker_loader, size=224, training=True, dtype="uint8")
        folders = {"Stoker on folders": [partial(ours, linked(scratch / "folders", files, SAMPLES))]}
        rows = []
        for title, kind in {"Parquet": "parquet", "Parquet with Snappy": "snappy", "Arrow": "arrow"}.items():
            peer = {"datasets": [partial(datasets_loader, scratch / kind)]}
            rows.append(Row(title, partial(ours, scratch / kind), peer | folders))
        peer = {"webdataset": [partial(webdataset_loader, sorted(map(str, scratch.glob("tars/*"))))]}
        report([*rows, Row("WebDataset", partial(ours, scratch / "tars"), peer | folders)])


if __name__ == "__main__":
    main()
