"""The fields that can be saved, by the name that they are saved under."""

from stoker.targets.base import Field
from stoker.targets.boxes import Boxes
from stoker.targets.classes import Classes, ClassSets, NoTargets
from stoker.targets.masks import Masks
from stoker.targets.values import Column, Numbers

FIELDS: dict[str, type[Field]] = {
    kind.kind: kind for kind in (Classes, NoTargets, ClassSets, Numbers, Column, Boxes, Masks)
}
