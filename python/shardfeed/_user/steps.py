"""The steps that take one sample at a time: the user's callables, and native steps that follow them."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardfeed import _native
from shardfeed._errors import UsageError
from shardfeed._user import seeding
from shardfeed._user.arrays import is_tensor
from shardfeed._user.progress import SampleKey

_PIL_MODES = ("RGB", "L")


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return f"the lambda at {code.co_filename}:{code.co_firstlineno}" if code and name == "<lambda>" else f"`{name}`"


def describe(value: Any) -> str:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    return f"a {type(value).__name__}"


class Seeded:
    """A callable of the user's."""

    def __init__(self, function: Callable[[Any], Any], name: str) -> None:
        self.name = name
        self._given = function
        is_albumentation = any(kind.__module__.startswith("albumentations.") for kind in type(function).__mro__)
        self._function = functools.partial(_albument, function) if is_albumentation else function

    @functools.cached_property
    def _owners(self) -> list[Any]:
        return seeding.owners_of_generators(self._given)

    def __call__(self, value: Any, key: bytes) -> Any:
        seeding.seed_each(self._owners, key)
        try:
            result = seeding.call_with(key, self._function, value)
        except (StopIteration, SystemExit) as cause:
            # The one would end the epoch in silence, and the other the job.
            raise RuntimeError(f"{self.name} raised {cause!r}") from cause
        if result is None and value is not None:
            raise UsageError(
                f"{self.name} returned None\n"
                "hint: return its result; to leave rows out use where= or indices=, for all ranks take equal steps"
            )
        return result


def _albument(transform: Any, image: Any) -> Any:
    """albumentations takes a NumPy image by name, with its channels last."""
    pixels = np.asarray(image)
    has_planes = pixels.ndim == 3 and getattr(image, "mode", None) not in _PIL_MODES
    result = transform(image=np.ascontiguousarray(pixels.transpose(1, 2, 0)) if has_planes else pixels)["image"]
    if is_tensor(result):
        return result
    planes = np.ascontiguousarray(np.atleast_3d(result).transpose(2, 0, 1))
    return sys.modules["torch"].from_numpy(planes) if is_tensor(image) else planes


class Later:
    """A run of native steps. `wraps` has, by the name of a type, what makes the format's array of a NumPy one."""

    def __init__(self, steps: _native.LaterSteps, decodes: bool, name: str, wraps: Mapping[str, Any]) -> None:
        self.name = name
        self._steps = steps
        self._decodes = decodes
        self._wraps = wraps

    def __call__(self, value: Any, epoch: int, key: SampleKey, size: tuple[int, ...] | None) -> Any:
        """The image must still have `size`, if that is given."""
        if self._decodes:
            if not isinstance(value, bytes | bytearray | memoryview):
                raise UsageError(f"DecodeImage takes bytes, and the callable before it returned {describe(value)}")
            array, dtype = self._steps.apply(np.frombuffer(value, np.uint8), None, epoch, key)
        else:
            planes = _planes(value)
            if size is not None and planes.shape[1:] != size:
                raise UsageError(
                    f"a callable changed the image's size from {size} to {planes.shape[1:]}, so its mask would not "
                    "line up\nhint: Like follows only shardfeed's own steps; crop and resize with those"
                )
            array, dtype = self._steps.apply(planes.reshape(-1), planes.shape, epoch, key)
        return self._wraps[dtype](array) if dtype in self._wraps else array


def _planes(value: Any) -> Any:
    is_picture = getattr(value, "mode", None) in _PIL_MODES
    if is_picture or (str(getattr(value, "dtype", "")).endswith("uint8") and value.ndim in (2, 3)):
        pixels = np.asarray(value)
        planes = np.atleast_3d(pixels).transpose(2, 0, 1) if is_picture or pixels.ndim == 2 else pixels
        if len(planes) in (1, 3) and planes.size:
            return np.ascontiguousarray(planes)
    raise UsageError(
        "shardfeed's image steps take uint8 [1 or 3, height, width] or a PIL image, and the callable before them "
        f"returned {describe(value)}\nhint: return such pixels, or do the later steps in the callable too"
    )
