"""A Loader as XGBoost's `DataIter`, so that each worker builds its matrix from its own share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xgboost

from shardfeed import Loader, UsageError
from shardfeed._categories import classes_of

__all__ = ["DataIter"]

# XGBoost refuses these in a name.
_SAFE_NAMES = str.maketrans("[]<", "___")
_STRINGS = ("string", "large_string", "string_view")


class DataIter(xgboost.DataIter):  # type: ignore[misc]
    """For `xgboost.QuantileDMatrix` and `ExtMemQuantileDMatrix`. Every pass gives the same rows, without filler.

    Features are named for their columns. For categorical ones, give the matrix `enable_categorical=True`.

    Args:
        loader: With `format="numpy"` and a `Stack` for nulls and categories; or with `format="arrow"`.
        label: The column to predict.
        features: Columns of numbers, tensors or categories, and Stacks, in order. The default is all but `label`,
            `weight` and what a Stack holds. Strings count as categories only if they are named here, or stacked.
        weight: A column of sample weights.
        feature_names: False gives the matrix none, for a model that will predict from matrices without names.
        **options: For `xgboost.DataIter`, such as `cache_prefix`.
    """

    def __init__(
        self,
        loader: Loader,
        label: str | None = "label",
        features: Sequence[str] | None = None,
        weight: str | None = None,
        *,
        feature_names: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._loader = loader
        self._keeps_names = feature_names
        self._epoch = loader.epoch
        self._roles = {role: name for role, name in {"label": label, "weight": weight}.items() if name is not None}
        self._batches: Iterator[Any] | None = None
        transforms = loader._config["transforms"]
        # After a callable, a Stack's places may mean anything.
        self._stacks = {
            name: steps["stack"]["columns"] for name, steps in transforms if steps["stack"] and steps["later"] is None
        }
        self._features = list(features or [])
        stacked = {column for columns in self._stacks.values() for column in columns}
        taken = {*self._roles.values(), *stacked}
        self._taken = taken - set(self._stacks)
        kinds = {name: kind for name, kind in loader.schema.items() if name in (features or set(loader.schema) - taken)}
        unstacked = [name for name, kind in kinds.items() if "dictionary" in kind or (features and kind in _STRINGS)]
        found = classes_of(loader._opening, unstacked) if unstacked else {}
        self._codes = {name: {value: code for code, value in enumerate(found[name])} for name in unstacked}
        self._classes = {
            name: values for name, values in (loader.classes | found).items() if name in {*stacked, *unstacked}
        }

    @property
    def classes(self) -> dict[str, list[Any]]:
        """For each categorical feature, the values that its codes stand for."""
        return self._classes

    def reset(self) -> None:
        self._batches = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._batches is None:
            self._loader.set_epoch(self._epoch)
            self._loader.seek(0)
            self._batches = iter(self._loader)
        for batch in self._batches:
            if rows := self._loader.valid_rows:
                roles = {role: _numbers(batch, name) for role, name in self._roles.items()}
                input_data(**self._features_of(batch, rows), **roles)
                return True
        return False

    def _features_of(self, batch: Any, rows: int) -> dict[str, Any]:
        features = self._features or [name for name in _columns(batch) if name not in self._taken]
        parts = [self._values(batch, name).reshape(rows, -1) for name in features]
        names = [each for name, part in zip(features, parts, strict=True) for each in self._names(name, part.shape[1])]
        # A lone tensor has no names to keep, and a model with names refuses a matrix without.
        if len(features) == 1 and features[0] not in self._stacks and len(names) > 1:
            return {"data": parts[0]}
        return {
            "data": np.hstack(parts),
            "feature_names": [name.translate(_SAFE_NAMES) for name in names] if self._keeps_names else None,
            "feature_types": ["c" if name in self.classes else "q" for name in names],
        }

    def _names(self, column: str, width: int) -> list[str]:
        if len(self._stacks.get(column, [])) == width:
            return list(self._stacks[column])
        return [column] if width == 1 else [f"{column}_{at}" for at in range(width)]

    def _values(self, batch: Any, name: str) -> Any:
        if name not in self._codes:
            return _numbers(batch, name)
        column = batch[name]
        if hasattr(column, "to_pylist"):
            column = column.cast("large_string").to_pylist()
        codes = self._codes[name]
        return np.array([np.nan if value is None else codes[str(value)] for value in column], np.float32)


def _columns(batch: Any) -> list[str]:
    return list(getattr(batch, "column_names", batch))


def _numbers(batch: Any, name: str) -> Any:
    if name not in _columns(batch):
        raise UsageError(f"there is no column `{name}`; the columns are: {', '.join(_columns(batch))}")
    column = batch[name]
    if hasattr(getattr(column, "type", None), "list_size"):
        column = column.flatten()
    if str(getattr(column, "type", "")) == "bool":
        column = column.cast("float32")
    values = np.asarray(column)
    if values.dtype.kind not in "biuf":
        raise UsageError(
            f"XGBoost takes numbers, and `{name}` holds none\n"
            "hint: name the features with features=[…], where strings are categories, or put them in a Stack"
        )
    return values if len(values) == len(batch[name]) else values.reshape(len(batch[name]), -1)
