"""Keeps every sample on the device, narrow. What crosses is the numbers of the samples to gather."""

import torch

from shardfeed import _native
from shardfeed._columns import ALIGNMENT, Column, empty_like
from shardfeed._devices import Device
from shardfeed._errors import UsageError
from shardfeed._stages.stage import BatchInfo, Group

_CHUNK_BYTES = 32 << 20


class Resident:
    def __init__(self, device: Device, columns: list[Column], session: _native.Session) -> None:
        samples = session.stored_samples()
        row_bytes = sum(column.row_items * column.item_bytes for column in columns)
        free = device.free_bytes()
        if free is not None and samples * row_bytes > free:
            raise UsageError(
                f"resident=True needs {samples * row_bytes:,} bytes on {device.device}, which has {free:,} free\n"
                "hint: set resident=False, or read fewer columns or shards"
            )
        # A row is kept flat, in the order of its memory, so that gathering keeps its layout.
        self._data = [
            (column, torch.empty(samples, column.row_items, dtype=getattr(torch, column.carrier), device=device.device))
            for column in columns
        ]
        chunk = max(_CHUNK_BYTES // max(row_bytes, 256), 1)
        for start in range(0, samples, chunk):
            arrays = session.read(start, start + chunk)
            for column, data in self._data:
                rows = data[start : start + chunk]
                rows.copy_(column.on_host(arrays[column.name]).as_strided(rows.shape, rows.stride()))

    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        samples = batch.pop("sample")
        batches, rows = samples.shape
        numbers = samples.reshape(-1)
        gathered = {}
        for column, data in self._data:
            strides = (rows * column.row_items, *column.strides)
            group = data.index_select(0, numbers).as_strided((batches, rows, *column.shape), strides)
            if batches > 1 and not column.deferred and strides[0] * column.item_bytes % ALIGNMENT:
                group = empty_like(group, group.dtype).copy_(group)
            gathered[column.name] = group
        return gathered | batch
