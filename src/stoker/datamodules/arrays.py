"""A user's own arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from numpy.typing import ArrayLike

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.recipes import PadAndCrop
from stoker.errors import ConfigError
from stoker.formats.arrays import ArrayDataset
from stoker.formats.opening import as_it_is
from stoker.images.statistics import Moments
from stoker.tasks.images import IMAGE_TASKS
from stoker.transforms.base import Traits


@dataclass(eq=False, repr=False)
class ArrayDataModule(StokerDataModule):
    """Images in memory. The standard geometry pads by an eighth of the shorter side, crops and flips.

    The dataset's statistics are measured on `images`.

    Args:
        images: uint8, as an array or a tensor: N x H x W x 3, N x 3 x H x W, or grey with one channel or none.
        labels: a whole number from 0 for a class; a 0 or 1 for each class, or a set, for several; numbers; or None.
        columns: more arrays by name, whose values a batch carries along in a dict.
        val_images: the images for validation, of the same height and width.
        val_labels: their labels.
        val_columns: their columns.
        test_images: the images for the test.
        test_labels: their labels.
        test_columns: their columns.
        task: `classification`, `multilabel`, `regression` or `unlabelled`. By default the labels tell.
        class_names: the classes by label, or the numbers' names. By default they are numbered.
        channels_first: needed only if the shape allows both readings.
    """

    images: ArrayLike
    labels: ArrayLike | Sequence[set[int]] | None = None
    _: KW_ONLY
    columns: Mapping[str, ArrayLike] | None = None
    val_images: ArrayLike | None = None
    val_labels: ArrayLike | Sequence[set[int]] | None = None
    val_columns: Mapping[str, ArrayLike] | None = None
    test_images: ArrayLike | None = None
    test_labels: ArrayLike | Sequence[set[int]] | None = None
    test_columns: Mapping[str, ArrayLike] | None = None
    task: str | None = None
    class_names: Sequence[str] | None = None  # type: ignore[assignment]
    channels_first: bool | None = None

    def __post_init__(self) -> None:
        checks.choice("task", self.task, (None, *IMAGE_TASKS))
        given = {
            "train": (self.images, self.labels, self.columns),
            "val": (self.val_images, self.val_labels, self.val_columns),
            "test": (self.test_images, self.test_labels, self.test_columns),
        }
        dataset = ArrayDataset(given, self.task, self.class_names, self.channels_first)
        if self.val_size not in (None, 0, "auto") and "val" in dataset.split_names:
            raise ConfigError("Give val_images or val_size, not both.")
        # The arrays as given may be copies by now, and are not to be kept twice.
        self.images, self.val_images, self.test_images = dataset.images["train"].images, None, None
        contents = Contents(
            open_dataset=partial(as_it_is, dataset),
            splitting=self._splitting(),
            tasks=IMAGE_TASKS,
            wanted_task=self.task,
            wanted_columns=list(self.columns or ()),
        )
        self.class_names = contents.class_names
        self._assemble(contents, _recipe_for(dataset), "in memory")

    def __str__(self) -> str:
        _ = self.split_sizes  # which reads nothing here
        return super().__str__()


def _recipe_for(dataset: ArrayDataset) -> PadAndCrop:
    train, moments = dataset.images["train"], Moments()
    moments.add(train.images)
    mean, std = moments.mean_and_std()
    std = [value if value > 1e-6 else 1 for value in std]  # a constant channel
    policy = "cifar10" if min(train.size) <= 64 else "imagenet"
    return PadAndCrop(
        traits=Traits(size=train.size, policy=policy, mean=tuple(mean), std=tuple(std)),
        padding=min(train.size) // 8,
        follows_policy_fill=False,
    )
