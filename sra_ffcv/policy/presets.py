"""Other libraries' policies. Each takes any setting of `Policy`. docs/migration.md says what differs."""

import re
from typing import Any

from sra_ffcv.errors import InputError, real_number, whole_number
from sra_ffcv.policy.operators import OPERATORS
from sra_ffcv.policy.policy import Policy

_TIMM_OPERATORS = tuple(name for name in OPERATORS if name != "Identity")
_TIMM_WEIGHTS = {
    **dict.fromkeys(_TIMM_OPERATORS, 0.05),
    **dict.fromkeys(("Color", "Sharpness", "AutoContrast"), 0.25),
    **{"Rotate": 3, "ShearX": 2, "ShearY": 2, "TranslateX": 1, "TranslateY": 1},
}


def trivial_augment(**settings: Any) -> Policy:
    """TrivialAugment as its paper has it. `ranges="paper"` gives RandAugment's narrower space."""
    return Policy(**{"depth": 1, "magnitude": "uniform", "bins": 31, "ranges": "wide", **settings})


def torchvision_trivial_augment_wide(num_magnitude_bins: int = 31, **settings: Any) -> Policy:
    """torchvision's `TrivialAugmentWide`, with the same arguments."""
    return trivial_augment(bins=num_magnitude_bins, **_torchvision_settings(settings))


def torchvision_rand_augment(
    num_ops: int = 2, magnitude: int = 9, num_magnitude_bins: int = 31, **settings: Any
) -> Policy:
    """torchvision's `RandAugment`, with the same arguments."""
    top = whole_number("num_magnitude_bins", num_magnitude_bins, least=2) - 1
    fraction = real_number("magnitude", whole_number("magnitude", magnitude, least=0), 0, top) / top
    return Policy(num_ops, fraction, **{"ranges": "torchvision", **_torchvision_settings(settings)})


def _torchvision_settings(settings: dict[str, Any]) -> dict[str, Any]:
    interpolation, fill = settings.get("interpolation", "nearest"), settings.get("fill")
    interpolation = getattr(interpolation, "value", interpolation)  # torchvision's InterpolationMode
    return {**settings, "interpolation": interpolation, "fill": 0 if fill is None else fill}


def timm_policy(config: str, **settings: Any) -> Policy:
    """The policy of a timm string such as "rand-m9-mstd0.5-inc1"."""
    kind, *sections = str(config).strip().split("-")
    given = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
    for section in sections:
        if match := re.fullmatch(rf"({'|'.join(given)})(\d+\.?\d*)", section):
            given[match[1]] = float(match[2])
        elif section != "tweights":
            raise InputError(
                f"unknown section {section!r} in {config!r}. The choices are {', '.join(given)} and tweights"
            )
    if kind != "rand":
        raise InputError(f"{config!r} is not one of timm's RandAugment strings, which start with 'rand'")
    weighted, most = "tweights" in sections, given["mmax"] or 10
    # timm clips the level to `mmax` after the noise, so the level itself may lie above it.
    if given["m"] > most and given["mstd"]:
        raise InputError(f"in {config!r} the magnitude lies above mmax, which is {most:g}. Raise mmax")
    level, uniform = min(given["m"] / most, 1), given["mstd"] > 100
    preset = {
        "depth": int(given["n"]),
        "magnitude": (0, level) if uniform else level,
        "noise": 0 if uniform else given["mstd"] / most,
        "chance": min(given["p"], 1),
        "operators": _TIMM_WEIGHTS if weighted else _TIMM_OPERATORS,
        "repeats": not weighted,
        "ranges": "timm-inc" if given["inc"] or weighted else "timm",
        "stretch": most / 10,
        "fill": 128,
    }
    return Policy(**{**preset, **settings})
