"""Descriptions of transforms. The work is done on native threads, or on the GPU."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from shardfeed._errors import UsageError


class Transform:
    """A step of a column's transform. Its attributes are its settings."""

    _stage = "steps"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _describe(self) -> dict[str, Any]:
        return {"step": type(self).__name__, **vars(self)}


class Normalize(Transform):
    """Turns uint8 into float32 `(x/255 − mean)/std`. Each argument is one number, or one for each channel."""

    _stage = "normalize"

    def __init__(
        self, mean: SupportsFloat | Iterable[SupportsFloat] = 0, std: SupportsFloat | Iterable[SupportsFloat] = 1
    ) -> None:
        self.mean, self.std = _channels("mean", mean), _channels("std", std)
        if any(_as_float32(value) == 0 for value in self.std):
            raise UsageError("Normalize: std must not be 0")


def _as_float32(value: float) -> float:
    return float(struct.unpack("<f", struct.pack("<f", value))[0])


def _channels(name: str, given: Any) -> tuple[float, ...]:
    listed = given.tolist() if hasattr(given, "tolist") else given
    try:
        many = isinstance(listed, Iterable)
        values = () if isinstance(listed, str) else tuple(map(float, listed if many else [listed]))
        if values and all(abs(_as_float32(value)) < float("inf") for value in values):
            return values
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"Normalize: {name} must be a finite number, or one for each channel, not {given!r}")


def describe(transforms: Mapping[str, Transform | Sequence[Transform]] | None) -> dict[str, dict[str, Any]]:
    if not isinstance(transforms, Mapping | None):
        raise UsageError(f'transforms maps columns to steps, as in {{"image": Normalize()}}; it is {transforms!r}')
    described = {}
    for column, given in (transforms or {}).items():
        steps = given if isinstance(given, Sequence) else [given]
        if not all(isinstance(step, Transform) for step in steps):
            raise UsageError(
                f"the transform of `{column}` must be shardfeed's steps, such as shardfeed.Normalize(), not {given!r}\n"
                "hint: steps run on native threads; apply a Python function to the batch in your loop"
            )
        if steps:
            described[column] = _in_stages(column, list(steps))
    return described


def _in_stages(column: str, steps: list[Transform]) -> dict[str, Any]:
    decode = steps.pop(0)._describe() if steps[0]._stage == "decode" else None
    normalize = steps.pop()._describe() if steps and steps[-1]._stage == "normalize" else None
    for step in steps:
        if step._stage != "steps":
            place = "first" if step._stage == "decode" else "last"
            raise UsageError(f"`{column}`: {type(step).__name__} must be the {place} step, and come once")
    return {"decode": decode, "steps": [step._describe() for step in steps], "normalize": normalize}
