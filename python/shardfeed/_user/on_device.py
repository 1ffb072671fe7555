"""Calls `map_on_device` on the consumer's thread, with its kernels on the side stream."""

import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shardfeed import _native
from shardfeed._uploader import Position, Uploader
from shardfeed._user import arrays, exceptions, seeding
from shardfeed._user.steps import Seeded, name_of

if TYPE_CHECKING:
    from shardfeed._devices import Device

Ticket = tuple[Any, Position]


class OnDevice(Uploader):
    def __init__(
        self,
        inner: Uploader,
        function: Callable[[Any], Any],
        seed: int,
        device: "Device | None",
        session: _native.Session,
    ) -> None:
        self.group = inner.group
        self.ahead = inner.ahead
        self._inner = inner
        self._function = Seeded(function, f"{name_of(function)}, given as map_on_device,")
        self._seed = seed
        self._device = device
        # The session holds this.
        self._session = weakref.proxy(session)

    def upload(self, batches: list[Any], positions: list[Position]) -> list[Ticket]:
        return list(zip(self._inner.upload(batches, positions), positions, strict=True))

    def hand_over(self, ticket: Ticket) -> Any:
        inner, position = ticket
        if self._device is None:
            batch = self._inner.hand_over(inner)
            return None if batch is None else self._call(batch, position, [], is_lost=True)
        is_idle = not self._device.is_busy()
        with self._device.side_stream():
            batch = self._inner.hand_over(inner)
            if batch is None:
                return None
            # The result may hold them in an object that cannot be looked into.
            tensors = arrays.tensors_in(batch)
            result = self._call(batch, position, self._device.generators(), is_lost=is_idle)
            event = self._device.record()
        tensors += arrays.tensors_in(result)
        self._device.hand_over(event, [each for each in tensors if each.device.type == self._device.device.type])
        return result

    def _call(self, batch: Any, position: Position, generators: list[Any], is_lost: bool) -> Any:
        """Its time `is_lost` unless the device has work left."""
        first = self._session.keys_at(position)[0]
        key = seeding.key_of(self._seed, position[0], first, "map_on_device")
        since = time.perf_counter()
        try:
            with seeding.borrowed_globals(key, generators):
                result = self._function(batch, key)
        except Exception as error:
            where = self._session.describe(first)
            exceptions.note(error, f"in {self._function.name} on the batch that starts with {where}")
            raise
        if is_lost:
            self._session.count_python(time.perf_counter() - since)
        return result

    def wait(self, ticket: Ticket, seconds: float) -> bool:
        return self._inner.wait(ticket[0], seconds)

    def is_busy(self) -> bool:
        return self._inner.is_busy()
