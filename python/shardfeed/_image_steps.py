"""Descriptions of the steps that decode, crop, resize and flip, with torchvision's arguments and meaning."""

from collections.abc import Sequence
from typing import Any, Literal

from shardfeed._arguments import flag, whole
from shardfeed._errors import UsageError
from shardfeed._step_arguments import (
    LONGEST_SIDE,
    Sides,
    bounds,
    chance,
    choice,
    color,
    interpolation_of,
    positive_bounds,
    sides,
    wholes,
)
from shardfeed._transforms import Transform

_MODES = {"rgb": "RGB", "gray": "GRAY", "l": "GRAY", "label": "LABEL"}


class DecodeImage(Transform):
    """Turns JPEG, PNG, WebP, GIF, BMP, TIFF or PNM bytes into uint8 `[channels, height, width]`. It comes first.

    Args:
        mode: "RGB", or "GRAY" (also "L"), with transparency dropped. "LABEL" gives a mask's class numbers as int64,
            as they are stored in a palette, grey or 16-bit PNG.
        on_error: With "replace", a broken or missing image becomes a black one, and the batch gets the boolean column
            `<name>_broken`.
        max_pixels: An image with more counts as broken, and is refused from its header.
        apply_exif_orientation: Sets a photograph upright, as its EXIF tag says.
        device: With "cuda", the Loader's GPU decodes, crops and resizes the JPEGs that it can, and the CPU the rest.
    """

    _stage = "decode"

    def __init__(
        self,
        mode: Any = "RGB",
        *,
        on_error: Literal["raise", "replace"] = "raise",
        max_pixels: int = 100_000_000,
        apply_exif_orientation: bool = False,
        device: Any = "cpu",
    ) -> None:
        self.mode = _MODES[choice("DecodeImage: mode", mode, _MODES)]
        self.on_error = choice("DecodeImage: on_error", on_error, ("raise", "replace"))
        self.max_pixels = whole("DecodeImage: max_pixels", max_pixels, 1, LONGEST_SIDE**2)
        self.apply_exif_orientation = flag("DecodeImage: apply_exif_orientation", apply_exif_orientation)
        # Which GPU it is, the Loader's `device` says.
        self.device = choice("DecodeImage: device", str(device or "cpu").partition(":")[0], ("cpu", "cuda"))

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "replace": self.on_error == "replace", "on_device": self.device == "cuda"}


class Resize(Transform):
    """To `(height, width)`; or, with one number, the shorter side to it and the longer one to at most `max_size`."""

    def __init__(
        self,
        size: Sides | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size = () if size is None else wholes("Resize: size", size, (1, 2), 1)
        self.interpolation = interpolation_of("Resize", interpolation)
        self.max_size = None if max_size is None else whole("Resize: max_size", max_size, 1, LONGEST_SIDE)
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
        self.size = sides("CenterCrop: size", size)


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
        self.size = sides("RandomCrop: size", size)
        self.padding = (wholes("RandomCrop: padding", padding or 0, (1, 2, 4), 0) * 4)[:4]
        self.pad_if_needed = flag("RandomCrop: pad_if_needed", pad_if_needed)
        self.fill = color("RandomCrop: fill", fill)
        modes = ("constant", "edge", "reflect", "symmetric")
        self.padding_mode = choice("RandomCrop: padding_mode", padding_mode, modes)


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
        self.size = sides("RandomResizedCrop: size", size)
        self.scale = bounds("RandomResizedCrop: scale", scale)
        self.ratio = positive_bounds("RandomResizedCrop: ratio", ratio)
        self.interpolation = interpolation_of("RandomResizedCrop", interpolation)
        self.antialias = flag("RandomResizedCrop: antialias", antialias)


class RandomHorizontalFlip(Transform):
    """Mirrors an image with the probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = chance("RandomHorizontalFlip", p)


class RandomVerticalFlip(Transform):
    """Turns an image upside down with the probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = chance("RandomVerticalFlip", p)
