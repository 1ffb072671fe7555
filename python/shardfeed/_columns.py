"""The columns of a batch that is on its way to a device, and how a group of batches lies in memory.

On the device a column is one tensor `[batches, rows, …]`, in which each batch starts at a multiple of 256 bytes.
"""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

ALIGNMENT = 256
# torch has few kernels for these, or NumPy lacks them, so they travel as the signed type with the same bits.
_CARRIERS = {"uint16": "int16", "uint32": "int32", "uint64": "int64", "bfloat16": "int16"}


@dataclass
class Column:
    name: str
    # None for a list.
    dtype: str | None
    # Of a row. A side is 0 where each batch has its own.
    shape: list[int]
    channels_last: bool
    # What the native threads have left for the device, in order.
    deferred: list[dict[str, Any]]
    # One value for the whole batch, which stays on the host.
    is_scalar: bool
    is_internal: bool

    @property
    def carrier(self) -> str:
        return _CARRIERS.get(str(self.dtype), str(self.dtype))

    @property
    def row_items(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return np.dtype(self.carrier).itemsize

    @property
    def finished_item_bytes(self) -> int:
        """0 if the column is handed over as it crossed."""
        types = (work.get("dtype", "int64") for work in self.deferred if work["stage"] in ("widen", "normalize"))
        return max((int(getattr(torch, name).itemsize) for name in types), default=0)

    @property
    def strides(self) -> tuple[int, ...]:
        """Of a batch, in items."""
        if self.channels_last:
            channels, _, width = self.shape
            return self.row_items, 1, width * channels, channels
        return tuple(math.prod(self.shape[axis:]) for axis in range(len(self.shape) + 1))

    def on_host(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(array.view(self.carrier))


def parse(described: str) -> list[Column]:
    return [Column(**column) for column in json.loads(described)]


def tensors_among(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column.dtype is not None]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def empty_like(group: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """With the shape and the layout of `group`, and each batch aligned."""
    batch_stride = aligned(math.prod(group.shape[1:]) * dtype.itemsize) // dtype.itemsize
    return torch.empty_strided(group.shape, (batch_stride, *group.stride()[1:]), dtype=dtype, device=group.device)
