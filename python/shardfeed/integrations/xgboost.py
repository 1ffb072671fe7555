"""A Loader as XGBoost's `DataIter`, so that each worker builds its matrix from its own share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xgboost

from shardfeed import Loader, UsageError

__all__ = ["DataIter"]


class DataIter(xgboost.DataIter):  # type: ignore[misc]
    """For `xgboost.QuantileDMatrix` and `ExtMemQuantileDMatrix`. Every pass gives the same rows, without filler.

    Args:
        loader: With `format="numpy"`; or with `format="arrow"`, where nulls become missing values.
        label: The column to predict.
        features: Numeric or tensor columns, in order. The default is all but `label` and `weight`.
        weight: A column of sample weights.
        **options: For `xgboost.DataIter`, such as `cache_prefix`.
    """

    def __init__(
        self,
        loader: Loader,
        label: str | None = "label",
        features: Sequence[str] | None = None,
        weight: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._loader = loader
        self._epoch = loader.epoch
        self._features = features
        self._roles = {role: name for role, name in {"label": label, "weight": weight}.items() if name is not None}
        self._batches: Iterator[Any] | None = None

    def reset(self) -> None:
        self._batches = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._batches is None:
            self._loader.set_epoch(self._epoch)
            self._loader.seek(0)
            self._batches = iter(self._loader)
        for batch in self._batches:
            if rows := self._loader.valid_rows:
                names = list(getattr(batch, "column_names", batch))
                features = self._features or [name for name in names if name not in self._roles.values()]
                data = np.hstack([_numbers(batch, names, name).reshape(rows, -1) for name in features])
                input_data(data=data, **{role: _numbers(batch, names, name) for role, name in self._roles.items()})
                return True
        return False


def _numbers(batch: Any, names: list[str], name: str) -> Any:
    if name not in names:
        raise UsageError(f"there is no column `{name}`; the columns are: {', '.join(names)}")
    values = np.asarray(batch[name])
    if values.dtype.kind not in "biuf":
        raise UsageError(f"XGBoost takes numbers, and `{name}` holds none\nhint: name the features with features=[…]")
    return values
