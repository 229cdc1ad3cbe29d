"""What the user has typed, and keys that nothing would read."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import as_file, files
from typing import Any

from hydra import compose
from omegaconf import DictConfig, OmegaConf

from stoker.cli.groups import GROUPS, options_of
from stoker.errors import ConfigError
from stoker.secrets import replace_secrets

STACKED = ("aug", "callbacks")  # the groups of which several options may be chosen
TOOLS = ("check", "preview", "pack")
# Sections whose keys a constructor takes, and checks.
OPEN_SECTIONS = ("data", "aug", "model", "trainer", "callbacks", "data_wait")
STRATEGY_KEYS = ("accelerator", "strategy", "devices", "num_nodes")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def prepared(command: str, arguments: Sequence[str]) -> list[str]:
    """The command line as Hydra is to see it."""
    words = sorted(arguments, key=lambda word: word not in ("-m", "--multirun"))  # Hydra needs it at an end
    evaluates = command == "preview" or any(re.fullmatch(r"mode=.*(validate|test|predict).*", word) for word in words)
    if evaluates and any(word.startswith("ckpt_path=") for word in words):
        # The checkpoint may bring other data or another model than the defaults, with keys that those lack.
        words = [f"++{word}" if word.startswith(("data.", "model.")) else word for word in words]
    elif any(word.startswith("model._target_=") for word in words):  # whose arguments no config lists
        words = [f"++{word}" if word.startswith("model.") else word for word in words]
    return [replace_secrets(word, _kept_in_environment) for word in words]


def _kept_in_environment(secret: str) -> str:
    """Hydra prints and saves overrides before it resolves them, so it then writes no password anywhere."""
    name = f"STOKER_SECRET_{sum(name.startswith('STOKER_SECRET_') for name in os.environ)}"
    os.environ[name] = secret
    return f"${{oc.env:{name}}}"


def typed_keys(config: DictConfig, overrides: Sequence[str]) -> list[str]:
    """The dotted keys and the groups that the user has set, on the command line or in config files of their own."""
    keys = list(map(key_of, overrides))
    chosen = {key: override.partition("=")[2] for key, override in zip(keys, overrides, strict=True) if key in GROUPS}
    shipped = {group: option for group, option in chosen.items() if group in STACKED or option in options_of(group)}
    if chosen != shipped:
        plain = compose("config", [f"{group}={option}" for group, option in shipped.items() if group not in STACKED])
        usual = dict(_leaves(OmegaConf.to_container(plain)))
        keys += [key for key, value in _leaves(OmegaConf.to_container(config)) if value != usual.get(key)]
    return keys


def check_all_are_read(config: DictConfig, command: str, job: Any) -> None:
    """Refuse a key that was added, with + or in a file, and that neither Stoker nor an interpolation reads.

    `job` is Hydra's own part of the config.
    """
    known = _shipped("config.yaml")
    text = OmegaConf.to_yaml(config) + OmegaConf.to_yaml(job)
    plain: Any = OmegaConf.to_container(config)
    for key, _ in _leaves(plain):
        section, _, inner = key.partition(".")
        is_read = (
            section in (*OPEN_SECTIONS, "autoaugment_variant")
            or (section == "logger" and (not inner or "_target_" in plain["logger"]))
            or (section == "strategy" and inner in STRATEGY_KEYS)
            or key.startswith("checkpoint.storage_options.")
            or (section in known and (not inner or inner in (known[section] or ())))
            or re.search(rf"\$\{{[^}}]*\b{re.escape(section if section not in (*known, *GROUPS) else key)}\b", text)
        )
        if not is_read:
            raise ConfigError(f"Nothing reads {key}.{similar_key(key)}\n--help lists the keys.")
    for key in map(key_of, job.overrides.task):
        if (tool := key.partition(".")[0]) in TOOLS and command == "train":
            raise ConfigError(f"Nothing reads {key} in a training run.\nIt is for `stoker {tool}`.")


def similar_key(key: str) -> str:
    """A question that offers the key that was probably meant, with a space before it, or nothing."""
    known = [name for name, _ in _leaves(_shipped("config.yaml")) if not name.startswith(("hydra.", "defaults"))]
    for group in ("data", "model", *STACKED):
        folder = files("stoker.conf") / group
        shared = [f"stoker/{file.name}" for file in (folder / "stoker").iterdir()] if group not in STACKED else []
        for file in sorted([*shared, *(f"{option}.yaml" for option in options_of(group))]):
            known += [f"{group}.{name}" for name, _ in _leaves(_shipped(f"{group}/{file}"))]
    known = [name for name in known if name != key and not name.endswith(("_target_", "defaults"))]
    known = [name for name in known if name.partition(".")[0] not in TOOLS or key.startswith(TOOLS)]
    known += GROUPS
    by_last_part = {name.rpartition(".")[2]: name for name in reversed(known)}
    if nearly := difflib.get_close_matches(key, known, n=1, cutoff=0.9):
        return f" Did you mean {nearly[0]}?"
    last_part = key.rpartition(".")[2]
    closest = difflib.get_close_matches(last_part, by_last_part, n=1, cutoff=0.66)
    return f" Did you mean {by_last_part[closest[0]]}?" if closest else ""


def _shipped(file: str) -> Any:
    with as_file(files("stoker.conf") / file) as path:
        return OmegaConf.to_container(OmegaConf.load(path))


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
