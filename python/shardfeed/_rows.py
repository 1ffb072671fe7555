"""Checks the arguments that choose rows and columns by their place or name."""

from collections.abc import Iterable, Sequence
from typing import Any

from shardfeed._arguments import texts
from shardfeed._config import Columns
from shardfeed._errors import UsageError


def split(given: str) -> str:
    if not isinstance(given, str):
        raise UsageError(f"split must be a name, not {given!r}")
    return given


def indices(given: Iterable[int] | None) -> Any:
    """A copy, as uint64."""
    if given is None:
        return None
    import numpy as np

    try:
        numbers = np.asarray(given if isinstance(given, Sequence) or hasattr(given, "__array__") else list(given))
    except (TypeError, ValueError):
        numbers = np.asarray(None)
    if numbers.dtype == bool:
        raise UsageError("indices must be sample numbers, not a mask\nhint: pass np.flatnonzero(mask)")
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise UsageError(f"indices must be one or more sample numbers, counted from 0, not {given!r:.200}")
    return numbers.astype(np.uint64)


def columns(given: str | Sequence[str] | None, index: bool, position_ids: bool, packed: bool) -> Columns:
    """Takes the columns that the Loader makes out of those that it reads."""
    names = None if given is None else texts("columns", given)
    if names is not None:
        position_ids |= packed and "position_ids" in names
        names = [name for name in names if not {"index": index, "position_ids": position_ids}.get(name)]
        if not (names or index or position_ids):
            raise UsageError("columns is empty\nhint: leave it out to read every column")
    return {"columns": names, "index": index, "position_ids": position_ids}
