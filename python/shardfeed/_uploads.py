"""Takes batches to a device ahead of the user, narrow, and finishes them there."""

import collections
import itertools
from concurrent import futures

import torch

from shardfeed import _columns, _crossing, _native, _stages
from shardfeed._columns import Column, tensors_among
from shardfeed._crossing import COPIES_IN_FLIGHT, Batch, Crossing
from shardfeed._devices import Device, Event, trainable
from shardfeed._stages.resident import Resident
from shardfeed._stages.stage import BatchInfo, Stage
from shardfeed._uploader import Position, Uploader


class _Sent:
    """What the batches of a group share."""

    def __init__(self, event: Event, tensors: list[torch.Tensor]) -> None:
        self.event = event
        self.tensors = tensors
        # The last one that was made to wait for the event.
        self.stream: int | None = None


Ticket = tuple[Batch, _Sent]


class Uploads(Uploader):
    def __init__(self, device: Device, columns: list[Column], cross: Crossing, stages: list[Stage], group: int) -> None:
        # A staging buffer returns to its pool when its array is dropped.
        self._in_flight: collections.deque[tuple[Event, list[Batch]]] = collections.deque()
        self._device = device
        self._cross = cross
        self._stages = stages
        self._names = [column.name for column in columns if not column.is_internal]
        self._tensors = [column.name for column in tensors_among(columns) if not column.is_internal]
        self.group = group

    def upload(self, batches: list[Batch], positions: list[Position]) -> list[Ticket]:
        self._release(keep=COPIES_IN_FLIGHT - 1)
        with trainable():
            try:
                with self._device.side_stream():
                    group = self._cross(batches)
                    for stage in self._stages:
                        group = stage(group, BatchInfo(positions[0], batches[0]))
            finally:
                # After a failure too, for some of the copies may have started. A group was packed, and holds no array.
                event = self._device.record()
                self._in_flight.append((event, batches if self.group == 1 else []))
            sent = _Sent(event, [group[name] for name in self._tensors])
            return [(batch, sent) for batch in self._split(sent.tensors, batches)]

    def _split(self, tensors: list[torch.Tensor], staged: list[Batch]) -> list[Batch]:
        batches = [{name: batch.get(name) for name in self._names} for batch in staged]
        lengths = [len(next(iter(batch.values()))) for batch in staged] if self.group > 1 else itertools.repeat(None)
        for name, group in zip(self._tensors, tensors, strict=True):
            full = (None, group.shape[1])
            # The parts of `split` share a version counter, so changing one would break another's backward pass.
            for batch, part, rows in zip(batches, group.unsafe_split(1), lengths, strict=False):
                batch[name] = part.squeeze_(0) if rows in full else part[0, :rows]
        return batches

    def hand_over(self, ticket: Ticket) -> Batch:
        batch, sent = ticket
        stream = self._device.users_stream()
        if stream != sent.stream:
            self._device.hand_over(sent.event, sent.tensors)
            sent.stream = stream
        return batch

    def is_busy(self) -> bool:
        return self._device.is_busy()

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


class InBackground(Uploader):
    """For stages that block, such as decoding. A ticket is a future."""

    def __init__(self, uploads: Uploads) -> None:
        self._uploads = uploads
        self._thread = futures.ThreadPoolExecutor(1, "shardfeed-decode")

    def upload(self, batches: list[Batch], positions: list[Position]) -> list[futures.Future[list[Ticket]]]:
        return [self._thread.submit(self._uploads.upload, batches, positions)]

    def hand_over(self, ticket: futures.Future[list[Ticket]]) -> Batch | None:
        return self._uploads.hand_over(ticket.result()[0]) if ticket.done() else None

    def wait(self, ticket: futures.Future[list[Ticket]], seconds: float) -> bool:
        futures.wait([ticket], seconds)
        return False

    def is_busy(self) -> bool:
        return self._uploads.is_busy()

    def __del__(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def open_uploads(device: Device, session: _native.Session, rows: int, resident: bool) -> Uploader:
    columns = _columns.parse(session.columns())
    staged = _columns.parse(session.staged_columns())
    decoded: dict[str, list[Column]] = {}
    host_only = set()
    for column in columns:
        if column.deferred and (work := column.deferred[0])["stage"] == "decode":
            decoded.setdefault(work["files"], []).append(column)
            host_only |= {work["files"], work["windows"]}
    crossing = [column for column in tensors_among(staged) if column.name not in host_only]
    group = _crossing.group_size(columns + staged if resident else columns, rows)
    with trainable(), device.side_stream():
        stages: list[Stage] = []
        if resident:
            numbers = [column.name for column in staged if column.name != "sample"]
            stages.append(Resident(device, [column for column in columns if column.name not in numbers], session))
        if decoded:
            from shardfeed._stages.decode import Decode

            stages += [Decode(device, views, session) for views in decoded.values()]
        stages += _stages.finishing(device, tensors_among(columns))
        cross = _crossing.Packed(device, crossing, rows, group) if group > 1 else _crossing.Direct(device, crossing)
    uploads = Uploads(device, columns, cross, stages, group)
    return InBackground(uploads) if decoded else uploads
