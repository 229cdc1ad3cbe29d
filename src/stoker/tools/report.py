"""What `check` finds, and how it is shown."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from tabulate import tabulate

from stoker.errors import printable
from stoker.tasks.base import Findings

EXAMPLES = 3
NOTABLE_IMBALANCE = 10


@dataclass(kw_only=True)
class SplitReport(Findings):
    """What is found in one split's targets and images.

    Attributes:
        unreadable: the cause, by path. `skipped` has those that `on_bad_image=skip` leaves out.
        damaged: the decoder's complaint, by path, where it had to make up pixels.
        mean, std: of each channel in [0, 1], with every image counting alike.
        error: why the split cannot be read at all.
    """

    images: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    error: str | None = None

    @property
    def missing_classes(self) -> list[str]:
        return [name for name, count in self.class_counts.items() if not count]

    @property
    def imbalance(self) -> float | None:
        """The largest class over the smallest that occurs."""
        counts = [count for count in self.class_counts.values() if count]
        return max(counts) / min(counts) if counts else None


@dataclass
class Report:
    """Errors would stop a run; warnings would not.

    Attributes:
        identical: groups of (split, file) whose pixels are the same, and which span several splits.
    """

    splits: dict[str, SplitReport]
    identical: list[list[tuple[str, str]]]

    @property
    def errors(self) -> list[str]:
        lines = [f"{name}: {split.error}" for name, split in self.splits.items() if split.error]
        for name, split in self.splits.items():
            lines += _finding(f"{name}: unreadable images", map(": ".join, split.unreadable.items()))
        return lines

    @property
    def warnings(self) -> list[str]:
        lines = _finding("images in more than one split", (" = ".join(map(" ".join, each)) for each in self.identical))
        for name, split in self.splits.items():
            lines += _finding(f"{name}: skipped images", map(": ".join, split.skipped.items()))
            lines += _finding(f"{name}: damaged images, with made-up pixels", map(": ".join, split.damaged.items()))
            lines += _finding(f"{name}: classes that do not occur", split.missing_classes)
            if (split.imbalance or 0) >= NOTABLE_IMBALANCE and name == "train":
                ranked = sorted((count, each) for each, count in split.class_counts.items() if count)
                ends = " and ".join(f"{count:,} of {printable(each)}" for count, each in (ranked[-1], ranked[0]))
                lines.append(f"train: {ends}; weights=balanced evens that out")
            lines += [f"{name}: {kind} ({count:,})" for kind, count in split.repairs.items()]
            poor = (f"{kind} in {file}, IoU {overlap:.2f}" for file, kind, overlap in split.poorly_matched)
            lines += _finding(f"{name}: boxes that no anchor matches well", poor)
        return lines

    def to_json(self) -> str:
        splits = {
            name: asdict(split) | {"missing_classes": split.missing_classes, "imbalance": split.imbalance}
            for name, split in self.splits.items()
        }
        found = {"errors": self.errors, "warnings": self.warnings, "splits": splits, "identical": self.identical}
        return json.dumps(found, indent=2) + "\n"

    def __str__(self) -> str:
        rows = []
        for name, split in self.splits.items():
            counts = [count for count in split.class_counts.values() if count]
            spread = [len(counts), sum(counts), min(counts), max(counts)] if counts else [None] * 4
            rows.append([name, split.images, len(split.unreadable), *spread])
        header = ("split", "images", "unreadable", "classes", "labels", "rarest", "commonest")
        findings = [*(f"error: {line}" for line in self.errors), *(f"warning: {line}" for line in self.warnings)]
        parts = [tabulate(rows, header, intfmt=","), "\n".join(findings) or "No problems were found."]
        ranges = [
            (name, printable(key), *ends) for name, split in self.splits.items() for key, ends in split.ranges.items()
        ]
        if ranges:
            parts.insert(1, tabulate(ranges, ("split", "number", "lowest", "mean", "highest")))
        for name, split in [(name, split) for name, split in self.splits.items() if split.mean][:1]:
            mean, std = (",".join(f"{value:.4f}" for value in values) for values in (split.mean, split.std))
            parts.append(f"Statistics of {name}: 'data.normalize={{mean:[{mean}],std:[{std}]}}'")
        return "\n\n".join(parts)


def _finding(title: str, cases: Iterable[str]) -> list[str]:
    listed = list(cases)
    lines = [*map(printable, listed[:EXAMPLES]), *["..."] * (len(listed) > EXAMPLES)]
    return [f"{title} ({len(listed):,})" + "".join(f"\n  {line}" for line in lines)] if listed else []
