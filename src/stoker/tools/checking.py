"""Read a whole dataset, and report what would stop a run or spoil its result."""

from collections import defaultdict
from contextlib import closing

import joblib
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm
from xxhash import xxh3_64_intdigest

from stoker.datamodules import CocoDataModule, StokerDataModule
from stoker.datamodules.photos import PhotoDataModule
from stoker.detection.anchors import POSITIVE_IOU
from stoker.errors import DataError
from stoker.kernels.moments import channel_moments
from stoker.loading.workers import map_ahead
from stoker.sources.base import Source
from stoker.sources.image_errors import ConversionError, ImageError
from stoker.tools.report import Report, SplitReport

IMAGES_PER_TASK = 32


def check(data: StokerDataModule) -> Report:
    """Decode every image of every split, on all cores. Print the report, or look at its `errors` and `warnings`."""
    data = data.tolerant() if isinstance(data, PhotoDataModule) else data
    splits: dict[str, SplitReport] = {}
    digests = {}
    for name in (name for name in data.split_names if name != "arch"):  # which has the samples of val
        splits[name] = report = SplitReport()
        known_before = set(getattr(data, "bad_images", ()))
        try:
            source, ids = data.samples(name)
        except DataError as error:
            report.error = str(error)
            continue
        try:
            if name == "train":
                data.check_trainable(with_trainer=True)
        except DataError as error:
            report.error = str(error)
        if isinstance(data, PhotoDataModule):
            left_out = {path: cause for path, cause in data.bad_images.items() if path not in known_before}
            (report.skipped if data.on_bad_image == "skip" else report.unreadable).update(left_out)
        digests[name] = _read_images(source, ids, name, report)
        if name != "unlabelled":
            labels = _check_boxes(data, name, report) if isinstance(data, CocoDataModule) else source.labels[ids]
            counts = np.bincount(labels, minlength=data.num_classes).tolist()
            report.class_counts = dict(zip(data.class_names, counts, strict=True))
    return Report(splits, _identical(data, digests))


def _read_images(source: Source, ids: NDArray[np.int64], name: str, report: SplitReport) -> NDArray[np.uint64]:
    """Returns a digest of each one's pixels, or 0."""
    digests = np.zeros(len(ids), np.uint64)

    def read(first: int) -> tuple[np.ndarray, dict[str, str], dict[str, str]]:
        samples, faults, damage = ids[first : first + IMAGES_PER_TASK].tolist(), {}, {}
        moments = np.zeros((len(samples), 2, 3))
        for row, sample in enumerate(samples):
            try:
                pixels, complaint = source.inspect(sample)
            except DataError as error:
                faults[source.file_name(sample)] = _cause_of(error)
                continue
            pixels = np.require(pixels, requirements=("C", "W"))
            if complaint:
                damage[source.file_name(sample)] = complaint
            channel_moments(pixels.reshape(-1), moments[row])
            digests[first + row] = xxh3_64_intdigest(pixels.data, seed=pixels.shape[1])
        return moments, faults, damage

    total, progress = np.zeros((2, 3)), tqdm(desc=f"Reading {name}", total=len(ids), unit=" images", delay=1)
    with progress, closing(map_ahead(read, range(0, len(ids), IMAGES_PER_TASK), joblib.cpu_count())) as results:
        for moments, faults, damage in results:
            total += moments.sum(0)
            report.unreadable |= faults
            report.damaged |= damage
            progress.update(len(moments))
    report.images = len(ids)
    if digests.any():
        mean, squares = total / np.count_nonzero(digests)
        report.mean, report.std = mean.tolist(), np.sqrt(np.maximum(squares - mean**2, 0)).tolist()
    return digests


def _cause_of(error: DataError) -> str:
    fault = error.__cause__
    if isinstance(fault, ConversionError):
        return f"{fault}. {fault.remedy}"
    return str(fault) if isinstance(fault, ImageError) else str(error).splitlines()[0]


def _check_boxes(data: CocoDataModule, name: str, report: SplitReport) -> NDArray[np.int64]:
    """Returns each box's class, from 0."""
    (source, ids), builder = data.samples(name), data.builder(name, training=False)
    if name != "val" or "train" not in data.split_names or source is not data.samples("train").source:
        report.repairs = builder.annotations.repairs
    for first in range(0, len(ids) if data.anchors else 0, IMAGES_PER_TASK):
        samples = ids[first : first + IMAGES_PER_TASK]
        targets = builder.targets.of_images(samples)
        assert data.anchors is not None
        _, _, overlaps = data.anchors.match(targets.corners, targets.labels, targets.starts)
        poor = overlaps <= POSITIVE_IOU
        columns = samples.repeat(targets.counts)[poor], targets.labels[poor], overlaps[poor]
        report.poorly_matched += [
            (source.file_name(sample), data.class_names[label - 1], round(overlap, 3))
            for sample, label, overlap in zip(*(column.tolist() for column in columns), strict=True)
        ]
    report.poorly_matched.sort(key=lambda box: box[2])
    return builder.targets.of_images(ids).labels - 1


def _identical(data: StokerDataModule, digests: dict[str, NDArray[np.uint64]]) -> list[list[tuple[str, str]]]:
    distinct = [np.unique(each[each > 0]) for each in digests.values()]
    values, splits_with_it = np.unique(np.concatenate([np.empty(0, np.uint64), *distinct]), return_counts=True)
    groups = defaultdict(list)
    for name, of_split in digests.items():
        source, ids = data.samples(name)
        for row in np.flatnonzero(np.isin(of_split, values[splits_with_it > 1])):
            groups[of_split[row]].append((name, source.file_name(int(ids[row]))))
    return list(groups.values())
