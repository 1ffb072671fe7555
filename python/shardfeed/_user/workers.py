"""The workers of one Loader. Each has a thread in the rank, which takes whole batches from one queue."""

import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from shardfeed._user.process import Process
from shardfeed._user.progress import Call, Progress
from shardfeed._user.work import Task, Work

# How long a callable is waited for once its result is not wanted.
_PATIENCE_SECONDS = 2


class Failure(NamedTuple):
    error: BaseException
    call: Call | None


class Outcome(Future[Any]):
    """Of one batch."""

    worker: "_Worker | None" = None


class _InThisProcess:
    has_ended = False

    def __init__(self, work: Work) -> None:
        self.progress = Progress()
        self._work = work

    def run(self, task: Task) -> Any:
        return self._work(task, self.progress)

    def stop(self) -> None:
        self._work.is_cancelled = self.has_ended = True

    def release(self) -> None:
        pass


_Worker = Process | _InThisProcess
_Job = tuple[Outcome, Task, Callable[[Any], Any]]


class Workers:
    def __init__(self, work: Work, processes: int) -> None:
        self._work = work
        self._processes = processes
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._running: list[tuple[_Worker, threading.Thread]] = []
        self._abandoned: list[Outcome] = []
        self._owner = os.getpid()
        self.is_closed = False

    def start(self) -> None:
        """Starts those that are not running: all at first, and later one that has died."""
        self._running = [(worker, thread) for worker, thread in self._running if not worker.has_ended]
        while len(self._running) < max(self._processes, 1) and not self.is_closed:
            worker = Process(self._work) if self._processes else _InThisProcess(self._work)
            # A pool's threads would be waited for at exit, and a callable may hang.
            thread = threading.Thread(target=_feed, args=(worker, self._jobs), name="shardfeed-worker", daemon=True)
            self._running.append((worker, thread))
            thread.start()

    def submit(self, task: Task, finish: Callable[[Any], Any]) -> Outcome:
        """Its result is what `finish` makes of the work's, or a `Failure`."""
        future = Outcome()
        self._jobs.put((future, task, finish))
        return future

    def abandon(self, outcome: Outcome) -> None:
        if not outcome.cancel() and not outcome.done():
            self._abandoned = [*(each for each in self._abandoned if not each.done()), outcome]

    def end_abandoned(self) -> None:
        """Ends the processes that are stuck on batches which nobody wants any more."""
        for outcome in self._abandoned:
            if isinstance(worker := outcome.worker, Process):
                call = worker.progress.read()
                if call and time.monotonic() - call.since > _PATIENCE_SECONDS and not outcome.done():
                    worker.stop()

    def calls(self) -> list[Call]:
        return [call for worker, _ in self._running if (call := worker.progress.read())]

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self.is_closed = True
        running, self._running = self._running, []
        for worker, _ in running:
            worker.stop()
        for _ in running:
            self._jobs.put(None)
        for _, thread in running:
            if thread is not threading.current_thread():
                thread.join(_PATIENCE_SECONDS)


def _feed(worker: _Worker, jobs: "queue.SimpleQueue[_Job | None]") -> None:
    while not worker.has_ended and (job := jobs.get()):
        _do(worker, *job)
        del job
    worker.release()


def _do(worker: _Worker, future: Outcome, task: Task, finish: Callable[[Any], Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    future.worker = worker
    try:
        future.set_result(finish(worker.run(task)))
    except BaseException as error:
        call = worker.progress.read()
        worker.progress.leave()
        future.set_result(Failure(error, call))
