"""Workers start once and end with their Loader, and a callable that fails is named with its sample."""

import gc
import os
import select
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from support import wait_until

import shardfeed
from shardfeed._user import ahead

AT_ROW_6 = r"`at_six`, at place 0 among the steps of `id`, on row 2 of `001.jsonl`"
STUCK = """
import os, re, sys, shardfeed
def stuck(batch):
    print("worker", os.getpid(), flush=True)
    re.match("(a*)*b", "a" * 99) if sys.argv[2] != "0" else __import__("threading").Event().wait()
list(shardfeed.Loader(sys.argv[1], batch_size=4, format="numpy", map=stuck, num_workers=int(sys.argv[2])))
"""


class Picky(Exception):
    def __init__(self, first, *, second):
        super().__init__(f"{first} and {second}")
        self.second = second


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def failing(numbered, make):
    """A Loader whose callable does `act` at sample 6, which is in the second batch."""

    def loader(act, **options):
        def at_six(id):
            return act() if id == 6 else id

        return make(numbered(4, 8), transforms={"id": at_six}, **options)

    return loader


def test_workers_start_once_and_end_with_the_loader(numbered):
    def loader():
        return shardfeed.Loader(numbered(64), batch_size=1, format="numpy", map=lambda _: os.getpid(), num_workers=2)

    closed, dropped = loader(), loader()
    pids = {pid for each in (closed, dropped) for _ in range(3) for pid in each}
    assert len(pids - {os.getpid()}) == 4
    closed.close()
    assert sum(map(is_running, pids)) == 2
    del dropped
    gc.collect()
    assert not any(map(is_running, pids))


def test_workers_outlive_the_thread_that_started_them(numbered, make):
    loader, first = make(numbered(4), map=lambda _: os.getpid()), []
    thread = threading.Thread(target=lambda: first.extend(loader))
    thread.start()
    thread.join()
    assert [*loader, *loader, *loader, *loader] == first * 4


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 2), (signal.SIGKILL, 2), (signal.SIGINT, 0)])
def test_stuck_workers_end_with_the_rank(numbered, cli, number, workers):
    rank = cli.spawn(sys.executable, "-c", STUCK, numbered(8), workers)
    wait_until(lambda: rank.output()[0].count("\n") >= max(workers, 1), "the workers")
    (os.killpg if number == signal.SIGINT else os.kill)(rank.pid, number)
    result = rank.finish(code=-number)
    assert result.stderr.count("KeyboardInterrupt") == (number == signal.SIGINT)
    pids = [int(word) for word in result.stdout.replace("worker", " ").split()]
    wait_until(lambda: not any(map(is_running, pids)), "the workers' end")


def test_workers_use_no_dev_shm_and_hold_no_table(numbered, make, cache_dir):
    def held(_):
        return Path("/proc/self/maps").read_text(), [os.path.realpath(it) for it in Path("/proc/self/fd").iterdir()]

    before = {line.split()[-2] for line in held(None)[0].splitlines() if "/dev/shm" in line}
    for maps, files in make(numbered(8), map=held):
        assert {line.split()[-2] for line in maps.splitlines() if "/dev/shm" in line} <= before
        assert str(cache_dir) not in maps + "".join(files)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_keeps_its_type_and_traceback_and_the_position(failing, workers):
    def deep_inside():
        try:
            {}["key"]
        except KeyError as cause:
            raise Picky("this", second="that") from cause

    loader = failing(deep_inside, num_workers=workers)
    batches = iter(loader)
    next(batches)
    for _ in range(2):
        with pytest.raises(Picky, match=f"this and that\nin {AT_ROW_6}") as raised:
            next(batches)
        assert loader.state_dict()["offset"] == 4
    assert (raised.value.second, type(raised.value.__cause__)) == ("that", KeyError)
    last = traceback.extract_tb(raised.tb)[-1]
    assert (last.name, last.line) == ("deep_inside", 'raise Picky("this", second="that") from cause')
    assert "deep_inside" in "".join(traceback.format_exception(raised.value))
    loader.seek(2)
    assert [batch["id"].tolist() for batch in loader] == [[8, 9, 10, 11]]


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        (lambda: next(iter([])), RuntimeError, "raised StopIteration"),
        (sys.exit, RuntimeError, "raised SystemExit"),
        (lambda: None, shardfeed.UsageError, "returned None"),
        (threading.Lock, shardfeed.UsageError, "returned a lock that cannot leave its worker"),
        (lambda: os._exit(3), shardfeed.Error, "died, with the exit status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), shardfeed.Error, "died of SIGKILL"),
    ],
)
def test_other_failures_name_the_callable_and_the_sample(failing, act, kind, message):
    loader = failing(act, num_workers=2)
    with pytest.raises(kind, match=f"{message}(.|\n)*{AT_ROW_6}"):
        list(loader)
    loader.seek(2)
    assert len(list(loader)) == 1


def test_a_failure_in_map_or_in_later_steps(numbered, photos, make):
    for name in ("map", "map_on_device"):
        with pytest.raises(ZeroDivisionError, match=f"test_workers.py.*as {name}, on the batch that starts with row 0"):
            list(make(numbered(4), **{name: lambda _: 1 // 0}))
    steps = [shardfeed.DecodeImage(), np.float32, shardfeed.Normalize()]
    with pytest.raises(
        shardfeed.UsageError, match=r"returned float32 \[3, 36, 40\](.|\n)*place 2 .* `a/00.png`, row 0"
    ):
        list(make(photos, transforms={"image": steps}))


def test_a_callable_that_hangs_is_named(failing, monkeypatch, caplog, tmp_path):
    os.mkfifo(tmp_path / "gate")
    monkeypatch.setattr(ahead, "_STUCK_SECONDS", 0.2)
    loader = failing(lambda: np.int64(len((tmp_path / "gate").read_text())))

    def open_the_gate():
        wait_until(lambda: "row 2 of `001.jsonl` has not returned" in caplog.text, "the warning")
        (tmp_path / "gate").write_text("")

    thread = threading.Thread(target=open_the_gate)
    thread.start()
    assert len(list(loader)) == 3
    thread.join()
    assert AT_ROW_6 in caplog.text


@pytest.mark.parametrize("name", ["map", "map_on_device"])
def test_time_in_callables_is_the_wait_cause_python(numbered, make, name):
    loader = make(numbered(16), **{name: lambda batch: time.sleep(0.05) or batch})
    list(loader)
    assert loader.stats()["wait_seconds"]["python"] > 0.1


def test_seek_passes_over_a_callable_that_hangs(numbered, make):
    hanging, tell = os.pipe()

    def step(number):
        if number == 5:
            os.write(tell, b"!")
            signal.pause()
        return number

    loader = make(numbered(12), batch_size=4, transforms={"id": step})
    for _ in range(50):
        loader.seek(0)
        next(iter(loader))
        if select.select([hanging], [], [], 1)[0]:
            break
    loader.seek(2)
    assert next(iter(loader))["id"].tolist() == [8, 9, 10, 11]


class Formatted(Exception):
    def __init__(self, value):
        super().__init__(f"bad value {value}")


def test_a_message_is_not_formatted_twice(numbered, make):
    def step(_):
        raise Formatted(3)

    with pytest.raises(Formatted) as caught:
        next(iter(make(numbered(2), map=step)))
    assert str(caught.value) == "bad value 3"
