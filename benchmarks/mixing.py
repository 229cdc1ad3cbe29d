"""How well `shuffle=blocks` mixes a dataset that is sorted by class: `python benchmarks/mixing.py`."""

import numpy as np

from stoker.loading.order import Order

CLASSES, PER_CLASS, STEPS = 1000, 1281, 16


def classes_in(labels: np.ndarray, count: int) -> str:
    """The mean number of different ones among `count` in a row."""
    runs = np.sort(labels[: len(labels) // count * count].reshape(-1, count))
    return f"{1 + np.count_nonzero(np.diff(runs), 1).mean():,.0f}"


def main() -> None:
    ids = np.arange(CLASSES * PER_CLASS)
    print(f"| Global batch | Shuffle | In a batch | In {STEPS} batches in a row |\n|---|---|---|---|")
    for batch_size in (256, 4096):
        for size in (None, 4, 16):
            order = Order(ids=ids, name="train", seed=0, length=len(ids), training=True, shuffle=True, block_size=size)
            labels = order.samples(0, batch_size)[0] // PER_CLASS
            way = f"blocks of {size}" if size else "full"
            in_one, in_several = classes_in(labels, batch_size), classes_in(labels, STEPS * batch_size)
            print(f"| {batch_size:,} | {way} | {in_one} | {in_several} |")


if __name__ == "__main__":
    main()
