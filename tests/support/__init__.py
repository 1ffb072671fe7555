"""What the tests share: `servers`, `command`, `data`, `cache` and `stub_locks`."""

import contextlib
import os
import time
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")) / "release"
# The environment before conftest isolates it, for the few steps that download something.
OUTSIDE_ENV = dict(os.environ)
MIB = 1 << 20
# The environment in which a script can import this package.
WITH_SUPPORT = {"PYTHONPATH": str(REPO / "tests")}


def wait_until(condition, what, timeout=30):
    """Polls for an event that nothing announces, and returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.002)
    return value


def of_threads(entry, pid="self"):
    """An entry of /proc for each thread of a process, by the thread's id. One that ends meanwhile is left out."""
    texts = {}
    for task in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts[int(task)] = Path(f"/proc/{pid}/task/{task}/{entry}").read_text()
    return texts


def wait_until_other_threads_sleep():
    """For a main thread. By then each of the others has also given itself its name."""

    def are_asleep():
        return all("State:\tS" in text for thread, text in of_threads("status").items() if thread != os.getpid())

    wait_until(are_asleep, "the other threads to sleep")
