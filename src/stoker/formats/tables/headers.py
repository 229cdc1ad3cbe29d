"""Which column is which. It goes by the headers and by what the user names, and asks in a doubt."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from stoker.formats.folder_names import FolderName
from stoker.formats.tables.reading import DataFrame
from stoker.formats.tables.table import Table
from stoker.stores.locations import Location
from stoker.stores.scanning import is_image

# From the surest. A table often has both a path and an id.
IMAGE_HEADERS = (
    {"path", "filepath", "filepaths", "imagepath", "imgpath", "paths"},
    {"filename", "filenames", "file", "fname", "imagefile", "imagefilename"},
    {"image", "images", "img", "imagename", "imgname", "jpg", "png"},
    {"imageid", "imgid", "imageindex"},
    {"id", "idcode"},
)
TARGET_HEADERS = {
    *("label", "labels", "class", "classes", "classid", "classname", "cls", "target", "targets", "category"),
    *("categoryid", "finelabel", "diagnosis", "dx", "tags", "species", "breed"),
}
CLASS_WORDS = {"label", "labels", "class", "classes", "cls", "target", "category", "type", "diagnosis", "id", "species"}
SPLIT_HEADERS = {"split", "set", "subset", "partition"}
NO_TARGETS = {"caption", "text", "txt", "url", "width", "height", "usage", "key", "index"}
ROBOFLOW = "_classes.csv"

TableSource = Location | DataFrame


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The DataModules' options of these names.

    Attributes:
        tables: by split, or under None if the table is for the whole dataset.
        target: one column, or a list of those whose cells form a row.
        columns: those that are read beside the target, the column of groups among them.
    """

    tables: Mapping[str | None, TableSource] | None = None
    image_column: str | None = None
    target: str | Sequence[str] | None = None
    split_column: str | None = None
    columns: Sequence[str] = ()
    task: str | None = None

    @property
    def key(self) -> tuple[object, ...]:
        """What a cached index depends on."""
        return self.image_column, self.target, self.split_column, tuple(self.columns), self.task

    @property
    def named_targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else list(self.target or ())


def simplified(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def among(names: Collection[str], usual: Collection[str]) -> list[str]:
    return [name for name in names if simplified(name) in usual]


def names_classes(header: str) -> bool:
    return header.isdecimal() or simplified(header) in TARGET_HEADERS or FolderName(header).has(CLASS_WORDS)


def image_column(table: Table, given: str | None) -> str:
    if given is not None:
        return table.named("image_column", given)
    found = next((names for usual in IMAGE_HEADERS if (names := among(table.columns, usual))), [])
    if "1" in table.columns and not found:  # it has no header
        found = [name for name, cells in table.columns.items() if is_image(str(cells[0]))]
    if len(found) != 1:
        raise table.doubt("Which column names the images", "Set image_column to it.")
    return found[0]


def split_column(table: Table, given: str | None) -> str | None:
    found = among(table.columns, SPLIT_HEADERS) if given is None else [table.named("split_column", given)]
    if len(found) > 1:
        raise table.doubt("Which column has the splits", "Set split_column to it.")
    return found[0] if found else None


def target_columns(table: Table, options: TableOptions, taken: Collection[str]) -> str | list[str]:
    """A column, or a list of those that form a row, which is empty for no target. `taken` ones have other jobs."""
    if options.task == "unlabelled":
        return []
    if options.target is not None:
        named = [table.named("target", name) for name in options.named_targets]
        return named[0] if isinstance(options.target, str) else named
    others = [name for name in table.columns if name not in taken and name not in options.columns]
    if table.title.endswith(ROBOFLOW):
        return others
    others = [name for name in others if not any(simplified(name) in usual for usual in (NO_TARGETS, *IMAGE_HEADERS))]
    found = among(others, TARGET_HEADERS) or [name for name in others if name in table.class_names] or others
    if len(found) > 1:
        raise table.doubt("Which column is the target", "Set target to it, or to a list. Or set task=unlabelled.")
    return found[0] if found else []
