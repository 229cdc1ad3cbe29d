"""Index one of WebDataset's tars. A sample is the adjacent members whose names agree up to the first dot."""

from itertools import groupby
from typing import Any

from stoker.errors import ConfigError
from stoker.formats.shards.shard import Shard, cell_array
from stoker.formats.tables import headers
from stoker.formats.tables.headers import TableOptions
from stoker.formats.tables.reading import from_records, json_object
from stoker.stores.disks import MAX_FILE_BYTES
from stoker.stores.locations import Location
from stoker.stores.names import Names
from stoker.stores.parquet_pages import Cell
from stoker.stores.scanning import is_hidden, is_image
from stoker.stores.tars import Member, ReadAt, members, reading
from stoker.stores.texts import decoded

MAX_VALUE_BYTES = 2**24

Sample = dict[str, Member]  # by what follows that dot


def index_shard(root: Location, file: str, options: TableOptions) -> Shard:
    """It reads the headers, and the members that hold wanted values."""
    path, images, records, missing = root / file, [], [], []
    with reading(path) as (read_at, size):
        visible = (each for each in members(read_at, 0, size, path) if not _is_hidden(each.name))
        for key, group in groupby(visible, lambda member: _key_and_kind(member.name)[0]):
            sample = {_key_and_kind(member.name)[1]: member for member in group}
            if image := _image_in(sample, options.image_column, path):
                images.append(image)
                records.append(_values(read_at, sample, options, path))
            elif "cls" in sample or any(map(is_image, (member.name for member in sample.values()))):
                missing.append(f"the sample {key} in {path}")
    names = Names.of(image.name for image in images)
    table = from_records(str(path), records, lambda row: f"the sample {names[row]} of {path}")
    cells = cell_array([Cell(image.offset, min(image.size, MAX_FILE_BYTES + 1)) for image in images])
    return Shard(file, names, cells, {}, table, missing)


def _is_hidden(name: str) -> bool:
    return any(map(is_hidden, name.removeprefix("./").split("/")))


def _key_and_kind(name: str) -> tuple[str, str]:
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :].lower())


def _image_in(sample: Sample, image_column: str | None, path: Location) -> Member | None:
    if image_column is not None:
        return sample.get(image_column.lower())
    kinds = [kind for kind, member in sample.items() if is_image(member.name.rpartition("/")[2])]
    kinds = [kind for kind in kinds if "." not in kind] or kinds  # beside a.jpg, a.mask.png is not the image
    if len(kinds) > 1:
        raise ConfigError(
            f"Which of {', '.join(sample[kind].name for kind in kinds)} in {path} is the sample's image?\n"
            f"Set image_column to its ending, such as {kinds[0]}. A sample's name ends at its first dot."
        )
    return sample[kinds[0]] if kinds else None


def _values(read_at: ReadAt, sample: Sample, options: TableOptions, path: Location) -> dict[str, Any]:
    """The members of text that are asked for by their endings, and the keys of the JSON member."""

    def text(member: Member) -> str:
        return decoded(read_at(member.offset, min(member.size, MAX_VALUE_BYTES)), f"{member.name} in {path}")

    looks_for_target = options.target is None and options.task != "unlabelled"
    wanted = [*options.named_targets, *options.columns]
    if looks_for_target and "cls" in sample:
        wanted.append("cls")
    values: dict[str, Any] = {key: text(sample[key]) if key in sample else None for key in wanted}
    looks_in_json = looks_for_target and "cls" not in sample
    if "json" in sample and (looks_in_json or not sample.keys() >= set(wanted)):
        record = json_object(text(sample["json"]), f"{sample['json'].name} in {path}")
        usual = headers.among(record, headers.TARGET_HEADERS) if looks_in_json else []
        values |= {key: record[key] for key in (*wanted, *usual) if key in record and key not in sample}
    return values
