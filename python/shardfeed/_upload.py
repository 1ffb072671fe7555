"""Takes batches to a device ahead of the user, narrow, and finishes them there."""

import collections
import math
from typing import Any

import numpy as np
import torch

from shardfeed import _native
from shardfeed._devices import Device, Event
from shardfeed._errors import UsageError

# The native pools have this many staging buffers, and one more, beyond those that the ring is filling.
_COPIES_IN_FLIGHT = 3
_RESIDENT_CHUNK_BYTES = 32 << 20
# torch has few kernels for these, so they travel as the signed type with the same bits.
_SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}

Batch = dict[str, Any]
Ticket = tuple[Batch, Event]


class _Column:
    """A tensor column, and what the native threads have left undone."""

    def __init__(
        self,
        device: Device,
        name: str,
        dtype: str,
        shape: list[int],
        widen: bool = False,
        normalize: tuple[list[float], list[float]] | None = None,
    ) -> None:
        self.name, self.dtype, self.shape, self.widen = name, dtype, shape, widen
        self.carrier = _SIGNED.get(dtype, dtype)
        self.row_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        by_channel = [-1, *[1] * (len(shape) - 1)]
        self.normalize = [
            torch.tensor(values, dtype=torch.float32, device=device.device).view(by_channel)
            for values in normalize or ()
        ]

    def host(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(array.view(self.carrier))

    def finish(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.widen:
            return tensor.to(torch.int64).bitwise_and_((1 << 8 * tensor.element_size()) - 1)
        if self.normalize:
            mean, std = self.normalize
            return tensor.to(torch.float32).div_(255).sub_(mean).div_(std)
        return tensor if self.carrier == self.dtype else tensor.view(getattr(torch, self.dtype))


class Uploader:
    """Gets batches whose arrays are staging buffers. A buffer returns to its pool when its array is dropped."""

    def __init__(self, device: Device, session: _native.Session) -> None:
        self._in_flight: collections.deque[tuple[Event, Batch]] = collections.deque()
        self._device = device
        with device.side_stream():
            self._columns = [_Column(device, **column) for column in session.tensors()]

    def upload(self, staged: Batch) -> Ticket:
        self._release(keep=_COPIES_IN_FLIGHT - 1)
        try:
            with self._device.side_stream():
                batch = self._transfer(staged)
        finally:
            # After a failure too, for some of the copies may have started.
            event = self._device.record()
            self._in_flight.append((event, staged))
        return batch, event

    def _transfer(self, staged: Batch) -> Batch:
        copy = self._device.copy
        return staged | {column.name: column.finish(copy(column.host(staged[column.name]))) for column in self._columns}

    def hand_over(self, ticket: Ticket) -> Batch:
        batch, event = ticket
        self._device.hand_over(event, [batch[column.name] for column in self._columns])
        return batch

    def _release(self, keep: int) -> None:
        """Lets go of the buffers whose copies have ended, and waits until at most `keep` are left."""
        while self._in_flight:
            event = self._in_flight[0][0]
            if len(self._in_flight) > keep:
                event.synchronize()
            elif not event.query():
                return
            self._in_flight.popleft()

    def __del__(self) -> None:
        self._release(keep=0)


class Resident(Uploader):
    """Keeps every sample on the device, narrow. A staged batch holds only the numbers of the samples to gather."""

    def __init__(self, device: Device, session: _native.Session) -> None:
        super().__init__(device, session)
        samples, row_bytes = session.samples(), sum(column.row_bytes for column in self._columns)
        free = device.free_bytes()
        if free is not None and samples * row_bytes > free:
            raise UsageError(
                f"resident=True needs {samples * row_bytes:,} bytes on {device.device}, which has {free:,} free\n"
                "hint: set resident=False, or read fewer columns or shards"
            )
        chunk = max(_RESIDENT_CHUNK_BYTES // max(row_bytes, 256), 1)
        with device.side_stream():
            self._data = [
                torch.empty((samples, *column.shape), dtype=getattr(torch, column.carrier), device=device.device)
                for column in self._columns
            ]
            for start in range(0, samples, chunk):
                rows = session.read(start, start + chunk)
                for column, data in zip(self._columns, self._data, strict=True):
                    data[start : start + chunk].copy_(column.host(rows[column.name]))

    def _transfer(self, staged: Batch) -> Batch:
        numbers = {name: self._device.copy(torch.from_numpy(array)) for name, array in staged.items()}
        samples = numbers.pop("sample")
        pairs = zip(self._columns, self._data, strict=True)
        return {column.name: column.finish(data.index_select(0, samples)) for column, data in pairs} | numbers
