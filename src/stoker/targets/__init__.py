"""Fields: each holds one kind of target for all the samples of a split."""

from stoker.targets.base import Field
from stoker.targets.classes import Classes, ClassSets
from stoker.targets.values import Column, Numbers

__all__ = ["ClassSets", "Classes", "Column", "Field", "Numbers"]
