"""Takes batches through the workers ahead of the consumer, and from there to their device."""

import functools
import time
import weakref
from concurrent import futures
from typing import Any

from shardfeed import _native
from shardfeed._errors import UsageError, log
from shardfeed._uploader import Position, Uploader
from shardfeed._user import exceptions
from shardfeed._user.work import Task, Work
from shardfeed._user.workers import Failure, Outcome, Workers

_STUCK_SECONDS = 30


class Onward:
    """Takes a finished batch to its device. As it stands, that is the host."""

    def send(self, batch: Any) -> Any:
        """It is called on a worker's thread."""
        return batch

    def hand_over(self, sent: Any) -> Any:
        return sent

    def is_busy(self) -> bool:
        return False


class _Ticket:
    def __init__(self, workers: Workers, future: Outcome) -> None:
        self._workers = workers
        self.future = future

    def __del__(self) -> None:
        self._workers.abandon(self.future)


class Ahead(Uploader):
    def __init__(self, work: Work, processes: int, onward: Onward, session: _native.Session) -> None:
        # Each worker has a batch in hand and one waiting.
        self.ahead = 2 * max(processes, 1)
        self.workers = Workers(work, processes)
        weakref.finalize(self, self.workers.close)
        self._work = work
        self._onward = onward
        # The session holds this.
        self._session = weakref.proxy(session)
        self._reported: set[float] = set()

    def upload(self, batches: list[Any], positions: list[Position]) -> list[_Ticket]:
        (batch,) = batches
        task = Task(self._work.inputs(batch), positions[0][0], self._session.keys_at(positions[0]))
        finish = functools.partial(_finish, self._work, self._onward, batch)
        return [_Ticket(self.workers, self.workers.submit(task, finish))]

    def hand_over(self, ticket: _Ticket) -> Any:
        if not ticket.future.done():
            return None
        outcome = ticket.future.result()
        if not isinstance(outcome, Failure):
            return self._onward.hand_over(outcome)
        if outcome.call:
            exceptions.note(outcome.error, f"in {self._work.describe(outcome.call, self._session)}")
        if isinstance(outcome.error, RuntimeError) and "CUDA" in str(outcome.error):
            exceptions.note(outcome.error, "hint: a worker cannot use CUDA; map_on_device runs where the batch is")
        raise outcome.error

    def wait(self, ticket: _Ticket, seconds: float) -> bool:
        if self.workers.is_closed:
            raise UsageError("the Loader is closed")
        self.workers.end_abandoned()
        self.workers.start()
        futures.wait([ticket.future], seconds)
        for call in self.workers.calls():
            if time.monotonic() - call.since > _STUCK_SECONDS and call.since not in self._reported:
                self._reported.add(call.since)
                log.warning(
                    "%s has not returned for %d s; if it is stuck, num_workers=0 runs it in this process",
                    self._work.describe(call, self._session),
                    _STUCK_SECONDS,
                )
        return True

    def is_busy(self) -> bool:
        return self._onward.is_busy()


def _finish(work: Work, onward: Onward, batch: Any, result: Any) -> Any:
    return onward.send(work.merged(batch, result))
