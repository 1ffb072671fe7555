"""Descriptions of image steps, with torchvision's arguments and meaning."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal

from shardfeed._arguments import flag, whole
from shardfeed._errors import UsageError
from shardfeed._transforms import Transform

Sides = int | Sequence[int]

_LONGEST_SIDE = 2**16
_MODES = {"rgb": "RGB", "gray": "GRAY", "l": "GRAY"}
# In the order of PIL's numbers.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def _choice(name: str, given: Any, known: Collection[str]) -> str:
    """A name, or a member of one of torchvision's enums."""
    text = str(getattr(given, "name", given)).lower().replace("_", "-")
    if text not in known:
        raise UsageError(f"{name} must be one of {', '.join(known)}, not {given!r}")
    return text


def _numbers(name: str, given: Any, lengths: Collection[int], least: int, most: int = _LONGEST_SIDE) -> tuple[int, ...]:
    values = given if isinstance(given, Sequence) else [given]
    if len(values) not in lengths:
        raise UsageError(f"{name} must be {' or '.join(map(str, lengths))} whole numbers, not {given!r}")
    return tuple(whole(name, value, least, most) for value in values)


def _size(step: str, given: Sides) -> tuple[int, ...]:
    return (_numbers(f"{step}: size", given, (1, 2), 1) * 2)[:2]


def _interpolation(step: str, given: Any) -> str:
    given = _FILTERS[given] if isinstance(given, int) and given in range(len(_FILTERS)) else given
    return _choice(f"{step}: interpolation", given, (*_FILTERS, "nearest-exact")).removesuffix("-exact")


def _bounds(name: str, given: Any) -> tuple[float, float]:
    try:
        low, high = map(float, given)
        if 0 <= low <= high < math.inf and high > 0:
            return low, high
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{name} must be a lower and an upper bound, not {given!r}")


class DecodeImage(Transform):
    """Turns JPEG, PNG or WebP bytes into uint8 `[channels, height, width]`. It comes first.

    Args:
        mode: "RGB", or "GRAY" (also "L"). Transparency is dropped.
        on_error: With "replace", a broken or missing image becomes a black one, and the batch gets the boolean column
            `<name>_broken`.
        max_pixels: An image with more counts as broken, and is refused from its header.
    """

    _stage = "decode"

    def __init__(
        self, mode: Any = "RGB", *, on_error: Literal["raise", "replace"] = "raise", max_pixels: int = 100_000_000
    ) -> None:
        self.mode = _MODES[_choice("DecodeImage: mode", mode, _MODES)]
        self.on_error = _choice("DecodeImage: on_error", on_error, ("raise", "replace"))
        self.max_pixels = whole("DecodeImage: max_pixels", max_pixels, 1, _LONGEST_SIDE**2)

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "replace": self.on_error == "replace"}


class Resize(Transform):
    """To `(height, width)`; or, with one number, the shorter side to it and the longer one to at most `max_size`."""

    def __init__(
        self,
        size: Sides | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size = () if size is None else _numbers("Resize: size", size, (1, 2), 1)
        self.interpolation = _interpolation("Resize", interpolation)
        self.max_size = None if max_size is None else whole("Resize: max_size", max_size, 1, _LONGEST_SIDE)
        self.antialias = flag("Resize: antialias", antialias)
        if self.max_size is None and not self.size:
            raise UsageError("Resize needs size or max_size")
        if self.max_size is not None and self.size and (len(self.size) == 2 or self.max_size <= self.size[0]):
            raise UsageError("Resize: max_size goes with one number for size, and must be larger than it")

    def _describe(self) -> dict[str, Any]:
        size, short = (self.size, None) if len(self.size) == 2 else (None, next(iter(self.size), None))
        return {**super()._describe(), "size": size, "short": short}


class CenterCrop(Transform):
    """Takes the middle, after padding a smaller image with black."""

    def __init__(self, size: Sides) -> None:
        self.size = _size("CenterCrop", size)


class RandomCrop(Transform):
    """Pads, and takes a part anywhere. `padding` is for all sides, for (across, down) or (left, top, right, bottom)."""

    def __init__(
        self,
        size: Sides,
        padding: Sides | None = None,
        pad_if_needed: bool = False,
        fill: int | Sequence[int] = 0,
        padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
    ) -> None:
        self.size = _size("RandomCrop", size)
        self.padding = (_numbers("RandomCrop: padding", padding or 0, (1, 2, 4), 0) * 4)[:4]
        self.pad_if_needed = flag("RandomCrop: pad_if_needed", pad_if_needed)
        self.fill = (_numbers("RandomCrop: fill", fill, (1, 3), 0, 255) * 3)[:3]
        modes = ("constant", "edge", "reflect", "symmetric")
        self.padding_mode = _choice("RandomCrop: padding_mode", padding_mode, modes)


class RandomResizedCrop(Transform):
    """Takes a part whose share of the area is within `scale` and whose shape is within `ratio`, and resizes it."""

    def __init__(
        self,
        size: Sides,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.size = _size("RandomResizedCrop", size)
        self.scale, self.ratio = _bounds("RandomResizedCrop: scale", scale), _bounds("RandomResizedCrop: ratio", ratio)
        self.interpolation = _interpolation("RandomResizedCrop", interpolation)
        self.antialias = flag("RandomResizedCrop: antialias", antialias)
        if self.ratio[0] == 0:
            raise UsageError("RandomResizedCrop: ratio must be above 0")


class RandomHorizontalFlip(Transform):
    """Mirrors an image with the probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        if not isinstance(p, int | float) or not 0 <= p <= 1:
            raise UsageError(f"RandomHorizontalFlip: p must be from 0 to 1, not {p!r}")
        self.p = float(p)
