"""Checks the arguments that choose rows and columns by their place or name."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from shardfeed._arguments import texts
from shardfeed._config import Columns, Rows
from shardfeed._errors import UsageError

_BOUND = r"\s*(-?\d[\d_]{0,23})?(%)?\s*"
_SLICED = re.compile(rf"([^\[]+)\[{_BOUND}:{_BOUND}\]")
_LARGEST = 2**62


def split(given: str) -> Rows:
    if not isinstance(given, str):
        raise UsageError(f"split must be a name, not {given!r}")
    sliced = _SLICED.fullmatch(given)
    if not sliced:
        if re.search(r"\[.*:.*\]", given):
            raise UsageError(
                f"split={given!r} is not one slice of a split\n"
                'hint: write "train[:5000]" or "train[90%:]", in whole numbers; indices= takes any other rows'
            )
        return {"split": given, "slice": None}
    in_percent = bool(sliced[3] or sliced[5])
    start, stop = (None if bound is None else int(bound.replace("_", "")) for bound in (sliced[2], sliced[4]))
    most = 100 if in_percent else _LARGEST
    if any(abs(bound or 0) > most for bound in (start, stop)):
        raise UsageError(f"split={given!r} has a bound beyond {most}{'%' * in_percent}")
    return {"split": sliced[1], "slice": {"start": start, "stop": stop, "in_percent": in_percent}}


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
