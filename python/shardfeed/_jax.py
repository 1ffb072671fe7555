"""Puts batches on JAX's default device."""

from typing import Any

import jax
import numpy as np

from shardfeed._errors import UnreadableError
from shardfeed._uploader import Position, Uploader


class JaxUploader(Uploader):
    """JAX orders the copies and their uses itself, so a batch is its own ticket."""

    def upload(self, batches: list[dict[str, Any]], positions: list[Position]) -> list[dict[str, Any]]:
        (batch,) = batches
        arrays = {
            name: _narrowed(f"column `{name}`", value) for name, value in batch.items() if isinstance(value, np.ndarray)
        }
        return [{**batch, **jax.device_put(arrays)}]


def put(array: Any) -> Any:
    return jax.device_put(_narrowed("an array of the batch", array))


def _narrowed(name: str, array: Any) -> Any:
    """Unless 64-bit types are enabled JAX takes 32, and would wrap larger integers around in silence."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    kept = np.isinf(narrow) == np.isinf(array) if dtype.kind == "f" else narrow == array
    if not kept.all():
        raise UnreadableError(
            f"{name} holds {array[~kept][0]}, which does not fit JAX's {dtype}\n"
            "hint: set JAX_ENABLE_X64=1, or leave the column out with columns=[…]"
        )
    return narrow
