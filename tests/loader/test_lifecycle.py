"""Closing, dropping, forking, Ctrl-C and exit."""

import copy
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import WITH_SUPPORT, cache, data

import shardfeed
from loader.streams import indices


def test_a_closed_loader_refuses_to_read_but_keeps_its_state(either, numbered):
    with either(numbered(20)) as loader:
        batches = iter(loader)
        next(batches)
    loader.close()
    assert (loader.state_dict()["offset"], loader.stats()["batches"]) == (4, 1)
    for call in (lambda: next(batches), lambda: iter(loader)):
        with pytest.raises(shardfeed.UsageError, match="closed"):
            call()


RESOURCES = """
import gc, os, sys, time, shardfeed

def resources():
    with open("/proc/self/maps") as maps:
        tables = sum("tables-v" in line or "shardfeed-table" in line for line in maps)
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), tables

def settle(expected):
    deadline = time.monotonic() + 20
    while resources() != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert resources() == expected, (resources(), expected)

def anonymous_kib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
"""

ROUNDS = """
import numpy
gc.disable()
before = resources()
for turn in range(110):
    if turn == 10:
        memory = anonymous_kib()
    loader = shardfeed.Loader(sys.argv[1], batch_size=256, shuffle=True, format="numpy",
                              transforms={"image": shardfeed.Normalize()})
    batches = iter(loader)
    next(batches), next(batches)
    assert resources()[2] > 0
    if turn % 2:
        loader.close()
    else:
        del loader, batches
    settle(before)
assert anonymous_kib() - memory < 30_000, anonymous_kib() - memory
"""


def test_a_hundred_closed_or_dropped_loaders_leave_nothing_behind(cli, images, socket):
    cli.python(RESOURCES + ROUNDS, images[0], env={"SHARDFEED_SOCKET": socket})


def test_a_loader_refuses_pickling_and_a_dataloader(make, numbered):
    loader = make(numbered(8))
    for misuse in (pickle.dumps, copy.deepcopy, lambda loader: list(torch.utils.data.DataLoader(loader))):
        with pytest.raises(shardfeed.UsageError, match="not a Dataset"):
            misuse(loader)


WORKER = """
import sys, torch, shardfeed

class Wrapper(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(self.make())

outside = shardfeed.Loader(sys.argv[1], batch_size=2)
for Wrapper.make in (lambda _: outside, lambda _: shardfeed.Loader(sys.argv[1], batch_size=2)):
    try:
        list(torch.utils.data.DataLoader(Wrapper(), num_workers=1, multiprocessing_context="fork"))
    except shardfeed.UsageError as error:
        print("worker" in str(error).split("UsageError")[-1])
print(len(list(outside)))
"""


def test_a_loader_refuses_to_run_in_a_worker(cli, numbered):
    assert cli.python(WORKER, numbered(8)).stdout.split() == ["True", "True", "4"]


FORK = """
import support

def sockets():
    paths = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
    return sum(os.readlink(path).startswith("socket:") for path in paths if os.path.lexists(path))

def make():
    return shardfeed.Loader(sys.argv[1], batch_size=1000, format="numpy", index=True)

loader = make()
list(loader)
batches = iter(loader)
kept = next(batches)
# A thread that is still gathering at the fork would keep its table mapped in the child.
support.wait_until_other_threads_sleep()
assert resources()[2] > 0 and (sockets() > 0 or loader.stats()["mode"] == "embedded")
if os.fork() == 0:
    assert (resources()[2], sockets()) == (0, 0), (resources(), sockets())
    for misuse in (lambda: next(batches), lambda: iter(loader), loader.state_dict):
        try:
            misuse()
        except shardfeed.UsageError as error:
            assert "forked child" in str(error)
        else:
            sys.exit("not refused")
    assert kept["index"].tolist() == list(range(1000))
    loader.close()
    del loader, batches, kept
    assert len(list(make())) == 3
    sys.exit()
assert os.wait()[1] == 0
assert [batch["index"][0] for batch in batches] == [1000, 2000]
"""


def test_a_forked_child_holds_nothing_of_the_parents_loader_and_may_make_its_own(cli, images, socket):
    cli.python(RESOURCES + FORK, images[0], env={"SHARDFEED_SOCKET": socket} | WITH_SUPPORT)


@pytest.fixture
def held(cli, origin, tmp_path):
    """A manifest of two shards that no cache has. The second one's download waits for `origin.release`."""
    data.write_all(origin.root, data.shards(2, rows=8, start=hash(tmp_path) % 10**12))
    cli("prefetch", origin.url + "/part-{000..001}.jsonl.gz", "--cache-dir", "other", "-o", "manifest.json")
    origin.hold(path="part-001")
    yield tmp_path / "manifest.json"
    origin.release()


def test_ctrl_c_ends_the_wait_in_the_constructor(cli, origin, held, socket):
    script = "import sys, shardfeed; shardfeed.Loader(sys.argv[1], batch_size=1, format='numpy')"
    process = cli.spawn(
        sys.executable, "-c", script, origin.url + "/part-001.jsonl.gz", env={"SHARDFEED_SOCKET": socket}
    )
    origin.wait_held()
    process.send_signal(signal.SIGINT)
    assert process.finish(-signal.SIGINT, timeout=15).stderr.endswith("KeyboardInterrupt\n")


INTERRUPTED = """
import sys, shardfeed
batches = iter(shardfeed.Loader(sys.argv[1], batch_size=8, format="numpy", index=True))
next(batches)
try:
    print("waiting", flush=True)
    next(batches)
except KeyboardInterrupt:
    print("interrupted", flush=True)
print(next(batches)["index"][0])
"""


def test_ctrl_c_ends_the_wait_for_a_batch_and_loses_nothing(cli, origin, held, socket):
    process = cli.spawn(sys.executable, "-c", INTERRUPTED, held, env={"SHARDFEED_SOCKET": socket})
    process.wait_for_output("waiting")
    process.send_signal(signal.SIGINT)
    process.wait_for_output("interrupted", timeout=15)
    origin.release()
    assert process.finish().stdout.split()[-1] == "8"


def test_closing_from_another_thread_ends_a_wait(either, origin, held):
    loader, first = either(held, batch_size=8), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: [first.set() for _ in loader])
        assert first.wait(30)
        origin.wait_held()
        loader.close()
        with pytest.raises(shardfeed.UsageError, match="closed"):
            reading.result(15)


def test_closing_ends_the_work_that_runs_ahead_before_it_returns(make, origin, held, cache_dir):
    with make(held, batch_size=1) as loader:
        next(iter(loader))
        origin.wait_held()
        assert cache.locks(cache_dir)
    assert not cache.locks(cache_dir)


CAUGHT = """
import os, sys, shardfeed
try:
    shardfeed.Loader(sys.argv[1], batch_size=1, format="numpy")
except KeyboardInterrupt:
    print(os.listdir("cache/locks-v1"))
"""


def test_an_interrupted_constructor_leaves_no_work_running(cli, origin, held):
    url = origin.url + "/part-001.jsonl.gz"
    process = cli.spawn(sys.executable, "-c", CAUGHT, url, env={"SHARDFEED_CACHE_DIR": "cache"})
    origin.wait_held()
    process.send_signal(signal.SIGINT)
    assert process.finish().stdout == "[]\n"


EXIT = """
import sys, threading, shardfeed
loader = shardfeed.Loader(sys.argv[1], batch_size=1, format="numpy")
batches = iter(loader)
kept = next(batches)
def drain():
    try:
        list(batches)
    except shardfeed.Error:
        pass
threading.Thread(target=drain, daemon=True).start()
sys.exit(42)
"""


def test_the_interpreter_exits_cleanly_in_mid_epoch_and_mid_download(cli, held, socket):
    assert cli.python(EXIT, held, env={"SHARDFEED_SOCKET": socket}, code=42, timeout=15).stderr == ""


def test_threads_that_share_an_iterator_get_each_batch_once(make, numbered):
    batches = iter(make(numbered(3000), shuffle=True, num_threads=3))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(indices, [batches] * 4))
    assert sorted(number for part in parts for number in part) == list(range(3000))


FORK_WITH_NOTES = """
import os, sys, shardfeed
loader = shardfeed.Loader(sys.argv[1], batch_size=1, format="numpy", cache_dir=".")
notes = open("my/notes.txt")
if os.fork() == 0:
    print(notes.read(), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_fork_leaves_the_users_files_under_the_cache_folder_alone(cli, numbered, tmp_path):
    data.write(tmp_path / "my/notes.txt", "mine")
    assert cli.python(FORK_WITH_NOTES, numbered(3)).stdout == "mine\n"
