"""Checks the arguments of steps, in the spellings that torchvision takes."""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any

from shardfeed._arguments import whole
from shardfeed._errors import UsageError

Sides = int | Sequence[int]

LONGEST_SIDE = 2**16
# In the order of PIL's numbers.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def choice(name: str, given: Any, known: Collection[str]) -> str:
    """A name, or a member of one of torchvision's enums."""
    text = str(getattr(given, "name", given)).lower().replace("_", "-")
    if text not in known:
        raise UsageError(f"{name} must be one of {', '.join(known)}, not {given!r}")
    return text


def wholes(name: str, given: Any, lengths: Collection[int], least: int, most: int = LONGEST_SIDE) -> tuple[int, ...]:
    values = given if isinstance(given, Sequence) else [given]
    if len(values) not in lengths:
        raise UsageError(f"{name} must be {' or '.join(map(str, lengths))} whole numbers, not {given!r}")
    return tuple(whole(name, value, least, most) for value in values)


def sides(name: str, given: Sides) -> tuple[int, ...]:
    return (wholes(name, given, (1, 2), 1) * 2)[:2]


def color(name: str, given: int | Sequence[int]) -> tuple[int, ...]:
    return (wholes(name, given, (1, 3), 0, 255) * 3)[:3]


def interpolation_of(step: str, given: Any, known: Collection[str] = _FILTERS) -> str:
    given = _FILTERS[given] if isinstance(given, int) and given in range(len(_FILTERS)) else given
    return choice(f"{step}: interpolation", given, (*known, "nearest-exact")).removesuffix("-exact")


def within(name: str, given: Any, least: float, most: float) -> float:
    if not isinstance(given, numbers.Real) or not least <= float(given) <= most:
        raise UsageError(f"{name} must be from {least:g} to {most:g}, not {given!r}")
    return float(given)


def chance(step: str, given: Any) -> float:
    return within(f"{step}: p", given, 0, 1)


def bounds(name: str, given: Any) -> tuple[float, float]:
    try:
        low, high = map(float, given)
        if 0 <= low <= high < math.inf and high > 0:
            return low, high
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{name} must be a lower and an upper bound, not {given!r}")


def positive_bounds(name: str, given: Any) -> tuple[float, float]:
    low, high = bounds(name, given)
    if low == 0:
        raise UsageError(f"{name} must be above 0")
    return low, high
