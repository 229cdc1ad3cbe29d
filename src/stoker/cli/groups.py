"""The config groups that ship with the package. Hydra's own listing would include their folders of shared parts."""

import textwrap
from importlib.resources import files

GROUPS = ("data", "aug", "model", "strategy", "logger", "callbacks", "experiment")


def options_of(group: str) -> list[str]:
    return sorted(
        file.name.removesuffix(".yaml") for file in (files("stoker.conf") / group).iterdir() if file.is_file()
    )


def describe_groups() -> str:
    lines = (f"{group}: {', '.join(options_of(group))}" for group in GROUPS)
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)
