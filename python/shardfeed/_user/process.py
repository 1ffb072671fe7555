"""A forked process that does a Loader's `Work`. Forking lets lambdas and closures run in it as they are."""

import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import warnings
from typing import Any, NoReturn

from shardfeed import _native
from shardfeed._errors import Error, UsageError
from shardfeed._user import exceptions
from shardfeed._user.channel import Channel, pack, unpack
from shardfeed._user.progress import Progress
from shardfeed._user.steps import describe
from shardfeed._user.work import Task, Work


class Process:
    def __init__(self, work: Work) -> None:
        self.progress = Progress()
        self.has_ended = False
        self._status = 0
        self._ending = threading.RLock()
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        rank = os.getpid()
        _flush()
        with theirs, warnings.catch_warnings():
            # They are about other threads' locks, which the child does not take.
            warnings.filterwarnings("ignore", ".*fork")
            filters = warnings.filters[1:]
            self._pid = os.fork()
            if self._pid == 0:
                warnings.filters = filters
                _serve(work, Channel(theirs), self.progress, rank)

    def run(self, task: Task) -> Any:
        try:
            self._channel.send(pack(task))
            reply = self._channel.receive()
        except (EOFError, ConnectionError):
            self.stop()
            raise Error(_describe_death(self._status)) from None
        try:
            result, error = unpack(reply)
        except Exception as cause:
            raise UsageError(
                f"what a callable returned cannot be unpickled outside its worker: {cause!r}\n"
                "hint: return arrays, or what pickle takes; or set num_workers=0"
            ) from cause
        if error is not None:
            raise exceptions.thaw(error)
        return result

    def stop(self) -> None:
        with self._ending, contextlib.suppress(ChildProcessError, ProcessLookupError):
            if not self.has_ended:
                self.has_ended = True
                os.kill(self._pid, signal.SIGKILL)
                self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def release(self) -> None:
        self._channel.close()


def _describe_death(status: int) -> str:
    if status >= 0:
        return f"a worker died, with the exit status {status}\nhint: a callable must not end its process"
    if status == -signal.SIGKILL:
        return "a worker died of SIGKILL\nhint: if memory ran out, lower num_workers or batch_size"
    name = signal.Signals(-status).name if -status < signal.SIGRTMIN else f"signal {-status}"
    return f"a worker died of {name}\nhint: num_workers=0 runs the callables in this process, for a debugger"


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _serve(work: Work, channel: Channel, progress: Progress, rank: int) -> NoReturn:
    try:
        # Collecting the rank's garbage could free its CUDA tensors, and would copy its pages.
        gc.freeze()
        _native.end_with(rank)
        _leave_signals_to_the_rank()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        work.seeds_globals = True
        while True:
            reply = _reply(work, channel.receive(), progress)
            _flush()
            channel.send(reply)
    finally:
        os._exit(1)


def _leave_signals_to_the_rank() -> None:
    """Ctrl-C and a scheduler's warning reach the whole group, and the rank may yet want batches."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL if number == signal.SIGCHLD else signal.SIG_IGN)


def _reply(work: Work, request: list[Any], progress: Progress) -> list[memoryview]:
    try:
        progress.leave()
        task = unpack(request)
        return _pack_result(work, work(task, progress), task, progress)
    except BaseException as error:
        return pack((None, exceptions.freeze(error)))


def _pack_result(work: Work, result: Any, task: Task, progress: Progress) -> list[memoryview]:
    with contextlib.suppress(Exception):
        return pack((result, None))
    for step, key, part in work.parts_of(result, task):
        progress.enter(step, key)
        try:
            pack(part)
        except Exception as cause:
            raise UsageError(
                f"a callable returned {describe(part)} that cannot leave its worker: {cause}\n"
                "hint: return arrays, or what pickle takes; or set num_workers=0"
            ) from None
    return pack((result, None))
