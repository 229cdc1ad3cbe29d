"""Several augmented versions of each image, for self-supervised learning."""

from collections.abc import Sequence
from typing import Self

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms.base import Transform
from stoker.transforms.blur import GaussianBlur
from stoker.transforms.choices import Option, listed
from stoker.transforms.geometry import RandomHorizontalFlip
from stoker.transforms.jitter import ColorJitter, Grayscale, Solarize
from stoker.transforms.resizing import RandomResizedCrop

PUBLISHED_SIZE, PUBLISHED_LOCAL_SIZE = 224, 96
MOST_VIEWS = 64


class Views(Transform):
    """Makes a training batch `(views, labels)`, with a tensor for each view. An image is decoded once for all of them.

    Args:
        pipelines: for each view its transforms. One with no crop or flip gets the dataset's.
        made_for: the image size that the sizes in them are meant for. If it is given, they scale with the DataModule's.
    """

    def __init__(self, pipelines: Sequence[Option], made_for: int | None = None) -> None:
        if not isinstance(pipelines, Sequence) or not 0 < len(pipelines) <= MOST_VIEWS:
            raise ConfigError(f"Views takes a list of 1 to {MOST_VIEWS} lists of transforms, not {pipelines!r}.")
        self.pipelines: list[list[Transform]] = [listed("Views", pipeline) for pipeline in pipelines]
        self.made_for = checks.optional_integer("Views made_for", made_for, 1)

    def at_size(self, size: tuple[int, int]) -> list[list[Transform]]:
        """The pipelines for a DataModule with this image size."""
        if self.made_for is None:
            return self.pipelines
        factors = size[0] / self.made_for, size[1] / self.made_for
        return [[transform.scaled(factors) for transform in pipeline] for pipeline in self.pipelines]

    @classmethod
    def simclr(cls, size: int | None = None, min_area: float = 0.08, strength: float = 1.0, blur: float = 0.5) -> Self:
        """SimCLR's two views (Chen et al., 2020).

        Args:
            size: by default the DataModule's.
            min_area: the least share of an image that a crop takes.
            strength: scales the colour jitter.
            blur: the probability of a blur.
        """
        jitter = ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8, strength=strength)
        view = _view(RandomResizedCrop(size or PUBLISHED_SIZE, (min_area, 1)), jitter, blur)
        return cls([view, view], None if size else PUBLISHED_SIZE)

    @classmethod
    def byol(cls, size: int | None = None, min_area: float = 0.08, strength: float = 1.0) -> Self:
        """BYOL's two views (Grill et al., 2020). The arguments are as for `simclr`."""
        crop = RandomResizedCrop(size or PUBLISHED_SIZE, (min_area, 1))
        return cls(_unlike_pair(crop, _mild_jitter(strength)), None if size else PUBLISHED_SIZE)

    @classmethod
    def dino(
        cls, size: int | None = None, local_size: int | None = None, local_views: int = 6, strength: float = 1.0
    ) -> Self:
        """DINO's two large views and `local_views` small ones (Caron et al., 2021), with lightly's numbers.

        By default `size` is the DataModule's, and `local_size` is 96 for each 224 of it.
        """
        if local_size and not size:
            raise ConfigError("Views.dino needs size beside local_size.")
        side, jitter = size or PUBLISHED_SIZE, _mild_jitter(strength)
        local_side = local_size or max(round(side * PUBLISHED_LOCAL_SIZE / PUBLISHED_SIZE), 1)
        large = _unlike_pair(RandomResizedCrop(side, (0.4, 1), interpolation="bicubic"), jitter)
        small = _view(RandomResizedCrop(local_side, (0.05, 0.4), interpolation="bicubic"), jitter, 0.5)
        count = checks.integer("Views.dino local_views", local_views, 0, MOST_VIEWS - 2)
        return cls([*large, *[small] * count], None if size else PUBLISHED_SIZE)


def _mild_jitter(strength: float) -> ColorJitter:
    return ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8, strength=strength)


def _view(crop: Transform, jitter: Transform, blur: float) -> list[Transform]:
    return [crop, RandomHorizontalFlip(), jitter, Grayscale(0.2), GaussianBlur(p=blur)]


def _unlike_pair(crop: Transform, jitter: Transform) -> list[list[Transform]]:
    return [_view(crop, jitter, 1.0), [*_view(crop, jitter, 0.1), Solarize(p=0.2)]]
