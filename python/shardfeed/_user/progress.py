"""Which callable a worker is in, and on which sample, in memory that the rank can read whatever becomes of it."""

import mmap
import struct
import time
from typing import NamedTuple

# The source, the sample's number, and which time it comes in the epoch.
SampleKey = tuple[int, int, int]

_LAYOUT = struct.Struct("<qQQQd")
_IDLE = -1


class Call(NamedTuple):
    # Its number among all the Loader's callables and later steps.
    step: int
    key: SampleKey
    since: float


class Progress:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size)
        self.leave()

    def enter(self, step: int, key: SampleKey) -> None:
        self._memory[:] = _LAYOUT.pack(step, *key, time.monotonic())

    def leave(self) -> None:
        self.enter(_IDLE, (0, 0, 0))

    def read(self) -> Call | None:
        step, source, sample, repeat, since = _LAYOUT.unpack(self._memory[:])
        return None if step == _IDLE else Call(step, (source, sample, repeat), since)
