"""Descriptions of the steps that change an image's looks, with torchvision's arguments and meaning."""

from collections.abc import Sequence
from typing import Any, Literal

from shardfeed._arguments import whole
from shardfeed._errors import UsageError
from shardfeed._step_arguments import Sides, bounds, chance, color, interpolation_of, positive_bounds, sides, within
from shardfeed._transforms import Transform, native_steps_of

Spread = float | Sequence[float] | None

_MOST_OPERATIONS = 100
_MOST_BINS = 10_000
_WIDEST_KERNEL = 1001
_LARGEST_NUMBER = 1e4


class _Policy(Transform):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: int | Sequence[int] | None) -> None:
        step = type(self).__name__
        self.num_magnitude_bins = whole(f"{step}: num_magnitude_bins", num_magnitude_bins, 2, _MOST_BINS)
        self.interpolation = interpolation_of(step, interpolation, ("nearest", "bilinear", "bicubic"))
        self.fill = color(f"{step}: fill", 0 if fill is None else fill)


class RandAugment(_Policy):
    """Applies `num_ops` of 14 operations, each at the strength `magnitude` of `num_magnitude_bins`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        self.num_ops = whole("RandAugment: num_ops", num_ops, 0, _MOST_OPERATIONS)
        self.magnitude = whole("RandAugment: magnitude", magnitude, 0, self.num_magnitude_bins - 1)


class TrivialAugmentWide(_Policy):
    """Applies one of 14 operations, at a random strength."""

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: int | Sequence[int] | None = None
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)


class ColorJitter(Transform):
    """Changes these in a random order. Each is the bounds of its factor, or how far it may be from no change."""

    def __init__(
        self, brightness: Spread = None, contrast: Spread = None, saturation: Spread = None, hue: Spread = None
    ) -> None:
        self.brightness = _jitter("brightness", brightness, 1, (0, _LARGEST_NUMBER))
        self.contrast = _jitter("contrast", contrast, 1, (0, _LARGEST_NUMBER))
        self.saturation = _jitter("saturation", saturation, 1, (0, _LARGEST_NUMBER))
        self.hue = _jitter("hue", hue, 0, (-0.5, 0.5))


def _jitter(name: str, given: Spread, unchanged: float, limits: tuple[float, float]) -> tuple[float, float] | None:
    name = f"ColorJitter: {name}"
    if isinstance(given, Sequence):
        ends = [within(name, end, *limits) for end in given]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise UsageError(f"{name} must be a number, or a lower and an upper bound, not {given!r}")
        low, high = ends
    else:
        reach = within(name, given or 0, 0, limits[1])
        low = max(unchanged - reach, limits[0])
        high = unchanged + reach
    return None if low == high == unchanged else (low, high)


class RandomGrayscale(Transform):
    """With the probability `p`, gives every channel the luminance."""

    def __init__(self, p: float = 0.1) -> None:
        self.p = chance("RandomGrayscale", p)


class GaussianBlur(Transform):
    """Blurs with a deviation within `sigma`. `kernel_size` is odd: one number, or (across, down)."""

    def __init__(self, kernel_size: Sides, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        self.kernel_size = sides("GaussianBlur: kernel_size", kernel_size)
        if any(side % 2 == 0 or side > _WIDEST_KERNEL for side in self.kernel_size):
            raise UsageError(f"GaussianBlur: kernel_size must be odd and at most {_WIDEST_KERNEL}, not {kernel_size!r}")
        ends = list(sigma) if isinstance(sigma, Sequence) else [sigma]
        self.sigma = positive_bounds("GaussianBlur: sigma", ends * 2 if len(ends) == 1 else ends)


class RandomSolarize(Transform):
    """With the probability `p`, inverts the values from `threshold` up, on the scale of 0 to 255."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = within("RandomSolarize: threshold", threshold, 0, 255)
        self.p = chance("RandomSolarize", p)


class RandomErasing(Transform):
    """With the probability `p`, fills a rectangle with `value`: one number, or one for each channel.

    It may follow `Normalize`, and there "random" is standard normal noise. `inplace` changes nothing.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | Literal["random"] = 0.0,
        inplace: bool = False,
    ) -> None:
        self.p = chance("RandomErasing", p)
        self.scale = bounds("RandomErasing: scale", scale)
        if self.scale[1] > 1:
            raise UsageError(f"RandomErasing: scale is a share of the area, from 0 to 1, not {scale!r}")
        self.ratio = positive_bounds("RandomErasing: ratio", ratio)
        self.value = None if isinstance(value, str) and value == "random" else _erased_value(value)

    def _fits_uint8(self) -> bool:
        return self.value is not None and all(0 <= value <= 255 for value in self.value)


def _erased_value(given: Any) -> tuple[float, ...]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if len(values) not in (1, 3):
        raise UsageError(f'RandomErasing: value must be one number, three, or "random", not {given!r}')
    return tuple(within("RandomErasing: value", value, -_LARGEST_NUMBER, _LARGEST_NUMBER) for value in values * 3)[:3]


class RandomApply(Transform):
    """Applies all of `transforms` with the probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Transform], p: float = 0.5) -> None:
        self.transforms = native_steps_of("RandomApply's transforms", transforms)
        self.p = chance("RandomApply", p)
        for step in self.transforms:
            if step._stage != "steps":
                raise UsageError(f"RandomApply takes steps on pixels, and {type(step).__name__} is not one")

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "transforms": [step._describe() for step in self.transforms]}
