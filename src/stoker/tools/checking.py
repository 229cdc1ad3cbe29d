"""Read a whole dataset, and report what would stop a run or spoil its result."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.datamodules import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.errors import ConfigError, ConversionError, DataError, ImageError
from stoker.formats.dataset import Split
from stoker.images.decoding import Decoding, open_image
from stoker.images.statistics import Moments
from stoker.tools.report import Report, SplitReport
from stoker.workers import map_on_all_cores

Digests = NDArray[np.uint64]  # of each sample's pixels, or 0 where it cannot be read


class _Part(NamedTuple):
    moments: Moments
    unreadable: dict[str, str]
    damaged: dict[str, str]


def check(data: StokerDataModule) -> Report:
    """Decode every image of every split, on all cores. Print the report, or look at its `errors` and `warnings`."""
    contents = data.contents.tolerant()
    reports: dict[str, SplitReport] = {}
    digests: dict[str, Digests] = {}
    for name in _distinct_splits(contents):
        bad_images = contents.bad_images
        known_before = set(bad_images.causes)
        try:
            split = contents.samples(name)
        except DataError as error:
            reports[name] = SplitReport(error=str(error))
            continue
        reports[name] = report = _inspect_targets(contents, name, split)
        left_out = {path: cause for path, cause in bad_images.causes.items() if path not in known_before}
        (report.skipped if bad_images.skips else report.unreadable).update(left_out)
        digests[name] = _read_images(split, contents.decoding(split), name, report)
    return Report(reports, _identical(contents, digests))


def _distinct_splits(contents: Contents) -> list[str]:
    """All but those that repeat others' samples: arch those of val, and unlabelled those trained on without labels."""
    repeated = {"arch", "unlabelled"} if contents.origins.get("train") == "unlabelled" else {"arch"}
    return [name for name in contents.origins if name not in repeated]


def _inspect_targets(contents: Contents, name: str, split: Split) -> SplitReport:
    if name == "unlabelled" or split.target.task == "unlabelled":
        return SplitReport()
    report = SplitReport()
    try:
        report = SplitReport(**vars(contents.task.inspect(split, contents.class_names)))
        if name == "train":
            contents.check_trainable(with_trainer=True)
    except (DataError, ConfigError) as error:
        report.error = str(error)
    if name == "val" and contents.holds_out:
        report.repairs = {}  # which are told with the train split
    return report


def _read_images(split: Split, decoding: Decoding, name: str, report: SplitReport) -> Digests:
    digests, store = np.zeros(len(split.ids), np.uint64), split.store

    def read(rows: range) -> _Part:
        part = _Part(Moments(), {}, {})
        for row, sample in zip(rows, split.ids[rows].tolist(), strict=True):
            try:
                image = open_image(store.read(sample), decoding)
                pixels = np.ascontiguousarray(image.whole())
            except (ImageError, DataError) as error:
                cause = f"{error}. {error.remedy}" if isinstance(error, ConversionError) else str(error).splitlines()[0]
                part.unreadable[store.name(sample)] = cause
                continue
            if image.damage:
                part.damaged[store.name(sample)] = image.damage
            part.moments.add(pixels.transpose(2, 0, 1)[None])
            digests[row] = xxh3_64_intdigest(pixels.data, seed=pixels.shape[1])
        return part

    moments = Moments()
    for part in map_on_all_cores(read, len(split.ids), f"Reading {name}", waits=store.is_remote):
        moments.merge(part.moments)
        report.unreadable |= part.unreadable
        report.damaged |= part.damaged
    report.images = len(split.ids)
    if moments.images:
        report.mean, report.std = moments.mean_and_std()
    return digests


def _identical(contents: Contents, digests: dict[str, Digests]) -> list[list[tuple[str, str]]]:
    distinct = [np.unique(each[each > 0]) for each in digests.values()]
    values, splits_with_it = np.unique(np.concatenate([np.empty(0, np.uint64), *distinct]), return_counts=True)
    groups = defaultdict(list)
    for name, of_split in digests.items():
        split = contents.samples(name)
        for row in np.flatnonzero(np.isin(of_split, values[splits_with_it > 1])):
            groups[of_split[row]].append((name, split.store.name(int(split.ids[row]))))
    return list(groups.values())
