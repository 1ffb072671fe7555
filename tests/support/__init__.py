"""What the tests share: `servers`, `command`, `data`, `cache` and `stub_locks`."""

import os
import time
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target")) / "release"
# The environment before conftest isolates it, for the few steps that download something.
OUTSIDE_ENV = dict(os.environ)
MIB = 1 << 20


def wait_until(condition, what, timeout=30):
    """Polls for an event that nothing announces, and returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.002)
    return value
