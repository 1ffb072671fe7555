"""Copies batches to a device: a large one from where it was gathered, and small ones packed together."""

import itertools
from typing import Any, Protocol

import numpy as np
import torch

from shardfeed._columns import Column, aligned, tensors_among
from shardfeed._devices import Device
from shardfeed._stages.stage import Group

# The native pools have this many staging buffers, and one more, beyond those that the ring is filling.
COPIES_IN_FLIGHT = 3
# What keeping one batch of a group may keep alive.
_GROUP_BYTES = 4_000_000
# Fewer are not worth the packing.
_MIN_GROUP = 4
_MAX_GROUP = 64
# Lists become Python objects for a whole group at once, and may be large.
_MAX_GROUP_WITH_LISTS = 8

Batch = dict[str, Any]


class Crossing(Protocol):
    def __call__(self, batches: list[Batch]) -> Group:
        """Starts the copies. Fewer than `COPIES_IN_FLIGHT` earlier calls may have copies under way."""


def group_size(columns: list[Column], rows: int) -> int:
    """How many batches cross together. `columns` has all that is held on the device for them."""
    tensors = tensors_among(columns)
    if not tensors or any(column.row_items == 0 for column in tensors):
        return 1
    sizes = ((column.row_items, size) for column in tensors for size in (column.item_bytes, column.finished_item_bytes))
    batch_bytes = sum(aligned(max(rows, 1) * items * size) for items, size in sizes)
    has_lists = any(column.dtype is None and not column.is_scalar for column in columns)
    group = min(_GROUP_BYTES // batch_bytes, _MAX_GROUP_WITH_LISTS if has_lists else _MAX_GROUP)
    return group if group >= _MIN_GROUP else 1


class Direct:
    """One batch, whose arrays are staging buffers, with a copy for each column."""

    def __init__(self, device: Device, columns: list[Column]) -> None:
        self._device = device
        self._columns = columns

    def __call__(self, batches: list[Batch]) -> Group:
        (batch,) = batches
        return {column.name: self._device.copy(self._staged(column, batch))[None] for column in self._columns}

    def _staged(self, column: Column, batch: Batch) -> torch.Tensor:
        """A column whose size differs from batch to batch has no staging buffers of its own."""
        host = column.on_host(batch[column.name])
        return self._device.staged(host) if column.row_items == 0 else host


class Packed:
    """Up to `group` batches, each in a slot of one staging buffer, with one copy."""

    def __init__(self, device: Device, columns: list[Column], rows: int, group: int) -> None:
        self._device = device
        sizes = [aligned(rows * column.row_items * column.item_bytes) for column in columns]
        self._slot_bytes = sum(sizes)
        starts = list(zip(columns, itertools.accumulate([0, *sizes]), strict=False))
        self._views = [
            (
                column.name,
                getattr(torch, column.carrier),
                (rows, *column.shape),
                (self._slot_bytes // column.item_bytes, *column.strides),
                start // column.item_bytes,
            )
            for column, start in starts
        ]
        staging = device.allocate_staging(COPIES_IN_FLIGHT * group * self._slot_bytes)
        # The rows past a short batch cross too, and where they are numbers of samples they must be valid.
        staging.fill(0)
        self._buffers = itertools.cycle(
            (
                torch.from_numpy(buffer.reshape(-1)),
                [{column.name: _part(slot[start:], column, rows) for column, start in starts} for slot in buffer],
            )
            for buffer in staging.reshape(COPIES_IN_FLIGHT, group, self._slot_bytes)
        )

    def __call__(self, batches: list[Batch]) -> Group:
        host, slots = next(self._buffers)
        for batch, slot in zip(batches, slots, strict=False):
            for name, part in slot.items():
                array = batch[name]
                part[: len(array)] = array
        crossed = self._device.copy(host[: len(batches) * self._slot_bytes])
        return {
            name: crossed.view(dtype).as_strided((len(batches), *shape), strides, start)
            for name, dtype, shape, strides, start in self._views
        }


def _part(memory: Any, column: Column, rows: int) -> Any:
    """A column's place in a slot, with the type and the layout that its arrays have."""
    dtype = column.carrier if column.dtype == "bfloat16" else column.dtype
    strides = [stride * column.item_bytes for stride in column.strides]
    return np.ndarray((rows, *column.shape), dtype, memory, strides=strides)
