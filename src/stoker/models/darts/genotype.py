"""A searched pair of cells, and its JSON file.

    {"normal": [[["sep_conv_3x3", 0], ["skip_connect", 1]], ...], "reduce": [...]}

Each cell lists its nodes, and each node its two edges as [operation, source]. Sources 0 and 1 are the cell's inputs,
and source 2 is its first node.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError
from stoker.models.darts.operations import OPERATIONS
from stoker.storage import replacing, user_path

CELL_KINDS = ("normal", "reduce")

Genotype = dict[str, list[list[tuple[str, int]]]]


def write_genotype(genotype: Genotype, path: Path) -> None:
    with replacing(path) as draft:
        cells = ",\n".join(f'  "{kind}": {json.dumps(nodes)}' for kind, nodes in genotype.items())
        draft.write_text(f"{{\n{cells}\n}}\n")


def load_genotype(genotype: str | os.PathLike[str] | Mapping[str, Any] | None) -> Genotype:
    """From a file, or from its contents."""
    remedy = "Set model.genotype to the genotype.json that experiment=cdarts_search wrote."
    if genotype is None:
        raise ConfigError(f"No genotype was given.\n{remedy}")
    name = "The genotype" if isinstance(genotype, Mapping) else str(genotype)
    try:
        cells = genotype if isinstance(genotype, Mapping) else json.loads(user_path(genotype).read_bytes())
        return {kind: _checked_cell(cells[kind]) for kind in CELL_KINDS}
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror}.\n{remedy}") from error
    except KeyError as error:
        raise ConfigError(f"{name} has no {error} cell.\n{remedy}") from error
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{name} is not a valid genotype: {error}\n{remedy}") from error


def _checked_cell(nodes: Any) -> list[list[tuple[str, int]]]:
    if not nodes or not all(nodes):
        raise ValueError("a cell needs nodes, and a node needs edges.")
    for index, edges in enumerate(nodes):
        for operation, source in edges:
            if operation not in OPERATIONS:
                raise ValueError(f"{operation!r} is none of {', '.join(OPERATIONS)}.")
            if not isinstance(source, int) or not 0 <= source < index + 2:
                raise ValueError(f"node {index} reads source {source!r}, outside 0-{index + 1}.")
    return [[(operation, source) for operation, source in edges] for edges in nodes]
