"""The step that makes one tensor of a table's columns."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from shardfeed._errors import UsageError
from shardfeed._step_arguments import within
from shardfeed._transforms import Transform

_LARGEST_FLOAT32 = 3.4028234e38


class Stack(Transform):
    """Makes a new column, float32 `[len(columns)]`, of stored ones. It comes first.

    A column of strings, or a dictionary, gives each value's place in `loader.classes[column]`.

    Args:
        columns: Columns of numbers, booleans or categories.
        fill: What a null becomes.
        classes: For any categorical column, its values in the order of their codes, as another Loader's `classes` has
            them. Other values then count as nulls. The default is to read the split and find them.
    """

    _stage = "stack"

    def __init__(
        self, columns: Iterable[str], fill: float = math.nan, *, classes: Mapping[str, Iterable[str]] | None = None
    ) -> None:
        self.columns = _names("columns", [columns] if isinstance(columns, str) else columns)
        if not self.columns:
            raise UsageError("Stack: columns is empty")
        is_special = isinstance(fill, numbers.Real) and not math.isfinite(fill)
        self.fill = float(fill) if is_special else within("Stack: fill", fill, -_LARGEST_FLOAT32, _LARGEST_FLOAT32)
        if not isinstance(classes, Mapping | None):
            raise UsageError(f"Stack: classes maps columns to their values, and is {classes!r:.200}")
        given = (classes or {}).items()
        self.classes = {name: _names(f"classes[{name!r}]", values) for name, values in given if name in self.columns}

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "leading": {}}


def _names(argument: str, given: Any) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise UsageError(f"Stack: {argument} must be a list of distinct strings, not {given!r:.200}")
    return list(map(str, names))
