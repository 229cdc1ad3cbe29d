"""timm's operations, and what its strings say. A level is a magnitude over 10."""

import math
import re
from dataclasses import dataclass, replace

from stoker.errors import ConfigError
from stoker.kernels.steps import Opcode
from stoker.transforms.operations import ENHANCEMENTS, MOVING, WITHOUT_MAGNITUDE, Step, matrix_of
from stoker.transforms.policies import POLICIES, Policy

# An operation with `+` changes more as its level rises. timm calls those "increasing".
PLAIN = ("autocontrast", "equalize", "invert", "solarize_add", *MOVING)
WITH_DIRECTION = ("posterize", "solarize", *ENHANCEMENTS)
INCREASING = tuple(f"{name}+" for name in WITH_DIRECTION)
AUGMIX = ("autocontrast", "equalize", *MOVING, *INCREASING)
THREE = ("solarize+", "desaturate", "blur")
WEIGHTED: dict[str, dict[str, float]] = {
    "weights": {
        **{"rotate": 3, "shear_x": 2, "shear_y": 2, "translate_x": 1, "translate_y": 1},
        **dict.fromkeys(("color+", "sharpness+", "autocontrast"), 0.25),
        **dict.fromkeys(("solarize+", "solarize_add", "contrast+", "brightness+"), 0.05),
        **dict.fromkeys(("equalize", "posterize+", "invert"), 0.05),
    },
    "3aw": {
        **dict.fromkeys(("autocontrast", "equalize", "invert", *INCREASING), 1),
        **{"rotate": 3, "shear_x": 2, "shear_y": 2},
        **dict.fromkeys(THREE, 6),
    },
}
# The policy that EfficientNet was trained with (Tan and Le, 2019).
V0: Policy = (
    (("equalize", 0.8, 1), ("shear_y", 0.8, 4)),
    (("color", 0.4, 9), ("equalize", 0.6, 3)),
    (("color", 0.4, 1), ("rotate", 0.6, 8)),
    (("solarize", 0.8, 3), ("equalize", 0.4, 7)),
    (("solarize", 0.4, 2), ("solarize", 0.6, 2)),
    (("color", 0.2, 0), ("equalize", 0.8, 8)),
    (("equalize", 0.4, 8), ("solarize_add", 0.8, 3)),
    (("shear_x", 0.2, 9), ("rotate", 0.6, 8)),
    (("color", 0.6, 1), ("equalize", 1.0, 2)),
    (("invert", 0.4, 9), ("rotate", 0.6, 0)),
    (("equalize", 1.0, 9), ("shear_y", 0.6, 3)),
    (("color", 0.4, 7), ("equalize", 0.6, 0)),
    (("posterize", 0.4, 6), ("autocontrast", 0.4, 7)),
    (("solarize", 0.6, 8), ("color", 0.6, 9)),
    (("solarize", 0.2, 4), ("rotate", 0.8, 9)),
    (("rotate", 1.0, 7), ("translate_y", 0.8, 9)),
    (("shear_x", 0.0, 0), ("solarize", 0.8, 4)),
    (("shear_y", 0.8, 0), ("color", 0.6, 4)),
    (("color", 1.0, 0), ("rotate", 0.6, 2)),
    (("equalize", 0.8, 4), ("equalize", 0.0, 8)),
    (("equalize", 1.0, 4), ("autocontrast", 0.6, 2)),
    (("shear_y", 0.4, 7), ("solarize_add", 0.6, 7)),
    (("posterize", 0.8, 2), ("solarize", 0.6, 10)),
    (("solarize", 0.6, 8), ("equalize", 0.6, 1)),
    (("color", 0.8, 6), ("rotate", 0.4, 5)),
)


def _with_posterize(policy: Policy, variant: str) -> Policy:
    return tuple(tuple((variant if name == "posterize" else name, *rest) for name, *rest in row) for row in policy)  # type: ignore[misc]


TIMM_POLICIES: dict[str, Policy] = {
    "original": _with_posterize(POLICIES["imagenet"], "posterize_original"),
    "originalr": _with_posterize(POLICIES["imagenet"], "posterize+"),
    "v0": V0,
    "v0r": _with_posterize(V0, "posterize+"),
    "3a": ((("solarize", 1.0, 5),), (("desaturate", 1.0, 10),), (("random_blur", 1.0, 10),)),
}
# For each kind of string, its keys: the setting, its type and its range.
Keys = dict[str, tuple[str, type, float, float]]
_NOISE: Keys = {"mstd": ("noise", float, 0, math.inf)}
KEYS: dict[str, Keys] = {
    **dict.fromkeys(TIMM_POLICIES, _NOISE),
    "rand": _NOISE
    | {"m": ("magnitude", int, 0, 100), "mmax": ("most", int, 1, 100), "n": ("turns", int, 0, 100)}
    | {"p": ("probability", float, 0, 1), "inc": ("is_increasing", int, 0, 1)},
    "augmix": _NOISE
    | {"m": ("magnitude", int, 0, 100), "w": ("chains", int, 1, 100), "d": ("turns", int, 0, 100)}
    | {"a": ("alpha", float, 0.001, 1000), "b": ("is_blended", int, 0, 1)},
}


@dataclass(frozen=True, kw_only=True)
class TimmConfig:
    """One of timm's strings.

    Attributes:
        noise: the deviation of the magnitudes. Infinity draws them uniformly up to their value.
        turns: operations for each image, or in each of AugMix's chains, where 0 draws 1 to 3.
        weights: if there are any, `operations` are drawn by them, and none twice.
    """

    kind: str
    magnitude: int = 10
    noise: float = 0.0
    most: int = 10
    turns: int = 2
    probability: float = 0.5
    is_increasing: int = 0
    chains: int = 3
    alpha: float = 1.0
    is_blended: int = 0
    translation: float = 0.45
    operations: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()


def parse(text: str) -> TimmConfig:
    kind, *parts = str(text).split("-")
    if kind not in KEYS:
        raise ConfigError(f"TimmAugment does not know {kind!r} in {text!r}. It starts with one of {', '.join(KEYS)}.")
    config, choices = TimmConfig(kind=kind), ""
    if kind == "augmix":
        config = replace(config, magnitude=3, noise=math.inf, turns=0, translation=0.3, operations=AUGMIX)
    for part in parts:
        if kind == "rand" and part in ("t3a", "t3aw", "tweights"):
            choices = part[1:]
        else:
            config = replace(config, **_setting(kind, part, text))  # type: ignore[arg-type]
    if kind != "rand":
        return config
    usual = (*PLAIN, *(INCREASING if config.is_increasing else WITH_DIRECTION))
    weights = WEIGHTED.get(choices, {})
    if weights and config.turns > len(weights):
        raise ConfigError(f"{text!r} draws {config.turns} different operations from {len(weights)}. Lower n.")
    return replace(
        config,
        noise=math.inf if config.noise > 100 else config.noise,
        operations=tuple(weights) or (THREE if choices else usual),
        weights=tuple(weights.values()),
    )


def _setting(kind: str, part: str, text: str) -> dict[str, float]:
    found = re.fullmatch(r"([a-z]+)(\d+(\.\d*)?)", part)
    if not found or found[1] not in KEYS[kind]:
        known = ", ".join(KEYS[kind]) + (", each with a number, and t3a, t3aw or tweights" if kind == "rand" else "")
        raise ConfigError(f"TimmAugment does not know {part!r} in {text!r}. After {kind} it takes {known}.")
    name, number, low, high = KEYS[kind][found[1]]
    if (number is int and found[3]) or not low <= float(found[2]) <= high:
        raise ConfigError(f"{part!r} in {text!r} needs a {'whole ' * (number is int)}number from {low} to {high}.")
    return {name: number(found[2])}


def timm_step(name: str, level: float, draw: float, size: tuple[int, int], warp: Opcode, translation: float) -> Step:
    """One operation. `draw` is uniform in [0, 1), and gives its sign or its blur."""
    signed = -level if draw > 0.5 else level
    if name in WITHOUT_MAGNITUDE:
        return WITHOUT_MAGNITUDE[name]
    if name in MOVING:
        amount = signed * (30 if name == "rotate" else 0.3 if name.startswith("shear") else translation)
        return warp, *matrix_of(name, amount * {"translate_x": size[1], "translate_y": size[0]}.get(name, 1), size)
    if name in ENHANCEMENTS:
        return ENHANCEMENTS[name], level * 1.8 + 0.1
    if name[:-1] in ENHANCEMENTS:
        return ENHANCEMENTS[name[:-1]], max(0.1, 1 + signed * 0.9)
    if name.startswith("posterize"):
        bits = {"posterize": int(level * 4), "posterize+": 4 - int(level * 4)}.get(name, 4 + int(level * 4))
        return Opcode.POSTERIZE, min(max(bits, 0), 8)
    threshold, capped = min(int(level * 256), 256), min(level, 1)
    return {
        "solarize": (Opcode.SOLARIZE, threshold),
        "solarize+": (Opcode.SOLARIZE, 256 - threshold),
        "solarize_add": (Opcode.SOLARIZE_ADD, min(int(level * 110), 128)),
        "desaturate": (Opcode.SATURATION, 1 - (0.5 + 0.5 * capped)),
        "blur": (Opcode.BOX_BLUR, 0.1 + (2 - 0.1) * capped),
        "random_blur": (Opcode.BOX_BLUR, 0.1 + (2 * capped - 0.1) * draw),
    }[name]
