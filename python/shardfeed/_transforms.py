"""Descriptions of transforms. The work is done on native threads, or on the GPU."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

from shardfeed._arguments import whole
from shardfeed._errors import UsageError

_FLOATS = ("float32", "float16", "bfloat16")


class Transform:
    """A step of a column's transform. Its attributes are its settings."""

    _stage = "steps"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _describe(self) -> dict[str, Any]:
        return {"step": type(self).__name__, **vars(self)}


Step = Transform | Callable[[Any], Any]


class Normalize(Transform):
    """Turns uint8 into `(x/255 − mean)/std`. `mean` and `std` are each one number, or one for each channel.

    `dtype` is float32, float16 or bfloat16: a name, or the type of torch, NumPy or JAX.
    """

    _stage = "normalize"

    def __init__(
        self,
        mean: SupportsFloat | Iterable[SupportsFloat] = 0,
        std: SupportsFloat | Iterable[SupportsFloat] = 1,
        *,
        dtype: Any = "float32",
    ) -> None:
        self.mean = _channels("mean", mean)
        self.std = _channels("std", std)
        if any(_as_float32(value) == 0 for value in self.std):
            raise UsageError("Normalize: std must not be 0")
        self.dtype = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        if self.dtype not in _FLOATS:
            raise UsageError(f"Normalize: dtype must be one of {', '.join(_FLOATS)}, not {dtype!r}")


class From(Transform):
    """Makes a new column from the stored `column`. An image is decoded once for all views, and each draws its own."""

    _stage = "input"

    def __init__(self, column: str, steps: Step | Sequence[Step] = ()) -> None:
        self.column = _column_name("From", column)
        self.steps = steps_of(f"From({column!r}, …)", steps)


class Like(Transform):
    """Takes the crops, flips, warps and sizes that were drawn for `column`, with nearest sampling: for its mask.

    What comes from beyond the edge is `fill`, such as the class that the loss ignores.
    """

    _stage = "like"

    def __init__(self, column: str, fill: int = 0) -> None:
        self.column = _column_name("Like", column)
        self.fill = whole("Like: fill", fill, 0, 2**16 - 1)


def steps_of(owner: str, given: Any) -> list[Step]:
    steps = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    for step in steps:
        if isinstance(step, type) and (issubclass(step, Transform) or "__call__" in dir(step)):
            raise UsageError(f"{owner} has the class {step.__name__}\nhint: make a step of it: {step.__name__}(…)")
        if not (isinstance(step, Transform) or callable(step)):
            raise UsageError(f"{owner} must be callables or shardfeed's steps, such as Normalize(), not {given!r}")
    return steps


def native_steps_of(owner: str, given: Any) -> list[Transform]:
    steps = steps_of(owner, given)
    native = [step for step in steps if isinstance(step, Transform)]
    if len(native) < len(steps):
        raise UsageError(
            f"{owner} must be shardfeed's steps, not {given!r}\n"
            "hint: for callables use torchvision's RandomApply, or draw with shardfeed.rng()"
        )
    return native


def _column_name(step: str, given: Any) -> str:
    if not isinstance(given, str):
        raise UsageError(f"{step} takes the name of a column, not {given!r}")
    return given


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
