"""Start-up time and memory of large shards, tables and box exports: `python benchmarks/format_scale.py [--tenfold]`.

The images are tiny, and most files are hard links.
"""

import argparse
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import pyarrow.parquet
from PIL import Image

from harness import describe_machine
from scale import in_new_process
from shards import hub_table, write_tar
from stoker import CocoDataModule, ImageDataModule

SHARDS, SHARD_SAMPLES, BOX_IMAGES, BOXES = 1024, 1251, 100_000, 7
LINKS = 50_000  # file systems limit those of one file
OBJECT = "<object><name>a</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"


def tiny_jpeg() -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (24, 24)).save(file, "JPEG")
    return file.getvalue()


def repeated(pattern: Path, count: int, write: Callable[[Path], object]) -> None:
    pattern.parent.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        path = Path(str(pattern).format(number))
        if number % LINKS:
            path.hardlink_to(str(pattern).format(number - number % LINKS))
        else:
            write(path)


def write_shards(kind: str, root: Path, times: int) -> None:
    images = [tiny_jpeg() + b"%d" % number for number in range(SHARD_SAMPLES)]
    ending, write = {
        "WebDataset": ("tar", partial(write_tar, images=images)),
        "Parquet": ("parquet", hub_table(images).to_parquet),
        "Parquet with Snappy": ("parquet", partial(pyarrow.parquet.write_table, hub_table(images).data.table)),
    }[kind]
    repeated(root / f"train-{{:05}}.{ending}", SHARDS * times, write)


def write_files(kind: str, root: Path, times: int) -> None:
    count = BOX_IMAGES * times
    repeated(root / "images/{}.jpg", count, partial(Path.write_bytes, data=tiny_jpeg()))
    if kind == "YOLO":
        repeated(
            root / "labels/{}.txt", count, partial(Path.write_text, data="0 0.4712 0.5231 0.2012 0.3354\n" * BOXES)
        )
    elif kind == "Pascal VOC":
        text = f"<annotation>{OBJECT * BOXES}</annotation>"
        repeated(root / "Annotations/{}.xml", count, partial(Path.write_text, data=text))
    else:
        (root / "train.csv").write_text("id,label\n" + "".join(f"{row},{row % 100}\n" for row in range(count)))


FORMATS = {
    **dict.fromkeys(("WebDataset", "Parquet", "Parquet with Snappy"), (write_shards, ImageDataModule)),
    "CSV": (write_files, ImageDataModule),
    **dict.fromkeys(("YOLO", "Pascal VOC"), (write_files, partial(CocoDataModule, match=False))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenfold", action="store_true", help="ten times as many samples")
    parser.add_argument("--only", default="", help="run the formats with this in their name")
    arguments = parser.parse_args()
    datasets.disable_progress_bars()
    print(describe_machine(), end="\n\n")
    print("| Start | Samples | To the first batch | Memory | |\n" + "|---" * 5 + "|", flush=True)
    for kind, (write, module) in FORMATS.items():
        if arguments.only in kind:
            with TemporaryDirectory() as name:
                write(kind, Path(name), 10 if arguments.tenfold else 1)
                for start in ("first", "warm"):
                    in_new_process(f"{kind}, {start}", Path(name), False, module)


if __name__ == "__main__":
    main()
