"""Measures contenders side by side: each in a process of its own, in interleaved rounds."""

import contextlib
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from compare.inputs import Inputs

SHORTEST_ROUND = 0.5
# A contender whose trial takes longer than the first runs fewer rounds; longer than the second, only the checked one.
SLOW, VERY_SLOW = 2.0, 15.0


class Trial(NamedTuple):
    """`run(check)` returns how many units it did and, with `check`, a sum over them that all contenders share."""

    run: Callable[[bool], tuple[float, float | None]]
    reset: Callable[[], object] = lambda: None


@dataclass
class Contender:
    name: str
    role: Literal["ours", "peer", "limit"]
    # A generator, which sets up, yields its Trial, and cleans up.
    setup: Callable[..., Iterator[Trial]]
    options: dict[str, Any] = field(default_factory=dict)
    # Its processes are busy even when idle, so it is measured after the others.
    alone: bool = False


@dataclass
class Result:
    name: str
    role: str
    units: float
    check: float | None
    memory: int
    anonymous: int
    times: list[tuple[float, float]]

    @property
    def wall(self) -> float:
        return statistics.median(wall for wall, _ in self.times)

    @property
    def cpu(self) -> float:
        return statistics.median(cpu for _, cpu in self.times)

    @property
    def rate(self) -> float:
        return self.units / self.wall


class Ratio(NamedTuple):
    """The best rate among the names that start with `ours`, over the best among those that start with `peer`."""

    ours: str
    peer: str | tuple[str, ...]
    # Its name in the chart, which shows each kind of work against its strongest peer.
    headline: str = ""

    def sides(self, results: list[Result]) -> list[Result]:
        named = ([each for each in results if each.name.startswith(start)] for start in self[:2])
        return [max(side, key=lambda each: each.rate) for side in named]


@dataclass
class Suite:
    title: str
    method: str
    unit: str
    contenders: list[Contender]
    ratios: list[Ratio]
    remarks: Callable[[list[Result]], str] = lambda _: ""
    # What else is found out once the contenders have run.
    findings: Callable[[Inputs], str] = lambda _: ""


def _family(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def _cpu_seconds() -> float:
    total = 0.0
    for process in _family(os.getpid()):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _memory(pid: int) -> tuple[int, int]:
    """The summed PSS of a process and its descendants, and the anonymous part of it."""
    sums = {"Pss:": 0, "Pss_Anon:": 0}
    for process in _family(pid):
        with contextlib.suppress(OSError):
            for name, kib, *_ in map(str.split, Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()):
                if name in sums:
                    sums[name] += int(kib) * 1024
    return sums["Pss:"], sums["Pss_Anon:"]


def _wait_until_idle() -> None:
    """A loader that reads ahead must not take time from the next contender."""
    for _ in range(40):
        before = _cpu_seconds()
        time.sleep(0.05)
        if _cpu_seconds() - before < 0.02:
            return


def _serve(pipe: Connection, contender: Contender, inputs: Inputs) -> None:
    with inputs.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    multiprocessing.set_start_method("fork", force=True)
    with contextlib.contextmanager(contender.setup)(inputs, **contender.options) as trial:
        pipe.send("ready")
        while (check := pipe.recv()) is not None:
            wall, trials, cpu = 0.0, 0, -_cpu_seconds()
            while trials == 0 or (wall < SHORTEST_ROUND and not check):
                cpu += time.process_time()
                trial.reset()
                cpu -= time.process_time()
                started = time.perf_counter()
                units, total = trial.run(check)
                wall, trials = wall + time.perf_counter() - started, trials + 1
            cpu += _cpu_seconds()
            if not contender.alone:
                _wait_until_idle()
            pipe.send((units, total, wall / trials, cpu / trials))


class _Runner:
    def __init__(self, contender: Contender, inputs: Inputs) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, contender, inputs))
        self.contender, self.log = contender, inputs.log
        self.process.start()
        theirs.close()

    def receive(self) -> Any:
        try:
            return self.pipe.recv()
        except EOFError:
            sys.exit(f"error: `{self.contender.name}` failed:\n{self.log.read_text()[-3000:]}")

    def checked_round(self) -> Result:
        """Warms up, and samples memory for a twentieth of the time at most."""
        self.receive()
        self.pipe.send(True)
        samples, is_done = [], False
        while not is_done:
            started = time.perf_counter()
            samples.append(_memory(self.process.pid))
            is_done = self.pipe.poll(max(0.01, 20 * (time.perf_counter() - started)))
        units, check, wall, cpu = self.receive()
        memory, anonymous = map(max, zip(*samples, _memory(self.process.pid), strict=True))
        return Result(self.contender.name, self.contender.role, units, check, memory, anonymous, [(wall, cpu)])

    def timed_round(self) -> tuple[float, float]:
        self.pipe.send(False)
        return self.receive()[2:]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.pipe.send(None)
        self.process.join()


def _measure_together(contenders: list[Contender], inputs: Inputs, rounds: int) -> list[Result]:
    with contextlib.ExitStack() as stack:
        runners, results = [], []
        for contender in contenders:
            print(f"  {contender.name}", file=sys.stderr, flush=True)
            runners.append(stack.enter_context(contextlib.closing(_Runner(contender, inputs))))
            results.append(runners[-1].checked_round())
        wanted = [0 if each.wall > VERY_SLOW else min(3, rounds) if each.wall > SLOW else rounds for each in results]
        for number in range(rounds):
            for runner, result, count in zip(runners, results, wanted, strict=True):
                if number < count:
                    result.times = [*result.times[:number], runner.timed_round()]
    return results


def measure(suite: Suite, inputs: Inputs, rounds: int) -> list[Result]:
    groups = [
        [each for each in suite.contenders if not each.alone],
        *([each] for each in suite.contenders if each.alone),
    ]
    results = [result for group in groups for result in _measure_together(group, inputs, rounds)]
    checks = {result.name: result.check for result in results if result.check is not None}
    if checks and not math.isclose(
        min(checks.values()), max(checks.values()), rel_tol=0.02 if suite.unit == "images" else 1e-5
    ):
        sys.exit(f"error: the contenders of `{suite.title}` did not get the same data: {checks}")
    return results
