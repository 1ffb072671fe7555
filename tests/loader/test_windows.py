"""Data larger than a node: `Windowed` under a cache limit."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import MIB, cache, data, wait_until
from support.command import ANY

import shardfeed
from loader.streams import indices, side_by_side, world
from shardfeed import Windowed

SHARDS, ROWS = 40, 64
LIMIT = 2 * MIB


@pytest.fixture
def large(cli, origin, tmp_path):
    """A full manifest of five times the limit, and nothing in the cache."""
    data.write_all(
        origin.root, {f"{at:02}.jsonl": data.jsonl(data.bulky_rows(ROWS * 4096, at)) for at in range(SHARDS)}
    )
    cli("prefetch", origin.url + "/{00..39}.jsonl", "--count-only", "--cache-dir", "counted", "-o", "manifest.json")
    assert not cache.blobs(tmp_path / "counted") + cache.tables(tmp_path / "counted")
    origin.clear_log()
    return tmp_path / "manifest.json"


@contextlib.contextmanager
def stays_under(limit, folder):
    """Fails if the files in `folder` ever add up to more."""
    peak, done = [0], threading.Event()

    def sizes():
        found = {}
        for path in folder.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):
                found[path] = path.stat()
        return found

    def watch():
        while not done.is_set():
            # Files come and go during a scan. Those that two scans saw were there together in between.
            before, after = sizes(), sizes()
            together = {stat.st_ino: stat.st_size for path, stat in before.items() if path in after}
            peak[0] = max(peak[0], sum(together.values()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert limit / 4 < peak[0] <= limit


@pytest.fixture(params=["embedded", "daemon"])
def limited(request, cli, tmp_path):
    """A Loader's options for reading under the limit."""
    if request.param == "embedded":
        return {"cache_limit": LIMIT}
    cli.start("serve", "--socket", tmp_path / "s", "--cache-limit", LIMIT)
    return {"socket": str(tmp_path / "s")}


def test_epochs_over_five_times_the_limit_give_each_sample_once(make, large, limited, cache_dir):
    with stays_under(LIMIT, cache_dir):
        ranks = world(make, large, 2, shuffle=Windowed(shards=2), batch_size=12, **limited)
        first, second = side_by_side(ranks), side_by_side(ranks)
    assert sorted(first) == sorted(second) == list(range(SHARDS * ROWS))
    assert first != second


def test_rows_belong_to_their_index(either, numbered):
    for batch in either(numbered(5, 0, 17, 9, 30), shuffle=Windowed(shards=2, lanes=2)):
        assert batch["id"].tolist() == batch["index"].tolist()


def test_training_starts_when_the_first_window_has_arrived(make, large, origin):
    loader = make(large, shuffle=Windowed(shards=2), batch_size=32)
    origin.fault("hold", after=0, skip=2, times=None)
    assert len({number // ROWS for number in indices(loader, steps=2)}) == 2
    # The next window is on its way, and nothing beyond it.
    origin.wait_held(2)
    assert len(origin.gets()) == 4


def test_with_one_lane_a_node_each_fetches_about_its_share(make, large, origin, make_origin, tmp_path):
    options = {"shuffle": Windowed(shards=2, lanes=4), "batch_size": 7, "cache_limit": LIMIT, "world_size": 4}
    seen = []
    for rank in range(4):
        mirror = make_origin(origin.root)
        with make(large, rank=rank, mirror=mirror.url, cache_dir=tmp_path / f"node-{rank}", **options) as loader:
            seen += indices(loader)
        # Its quarter, and the next epoch's first two windows.
        assert SHARDS / 4 <= len(mirror.gets()) <= SHARDS / 4 + 4
    assert sorted(seen) == list(range(SHARDS * ROWS))


def test_a_limit_too_small_for_the_windows_is_refused_at_the_start(make, large, limited):
    with pytest.raises(shardfeed.NoSpaceError, match=r"16 tables.*at least 4\.\d MiB"):
        next(iter(make(large, shuffle=Windowed(shards=8), **limited)))


def test_a_resume_at_another_world_size_is_exact(make, numbered):
    source, order = numbered(30, 11, 25, 8, 40, 19), Windowed(shards=2, lanes=2)
    (whole,) = world(make, source, 1, shuffle=order, batch_size=12)
    expected = indices(whole) + indices(whole)
    before, after = (world(make, source, size, shuffle=order, batch_size=12 // size) for size in (4, 3))
    stream = side_by_side(before, steps=5)
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
    assert stream + side_by_side(after) + side_by_side(after) == expected

    smaller = make(source, shuffle=order, batch_size=2)
    smaller.load_state_dict(before[0].state_dict())
    assert sorted(stream + indices(smaller)) == list(range(133))
    with pytest.raises(shardfeed.UsageError, match="lanes is 2 in the state and 4 here"):
        make(source, shuffle=Windowed(shards=2, lanes=4)).load_state_dict(before[0].state_dict())


def test_a_global_batch_that_lanes_do_not_divide_is_refused(make, numbered):
    with pytest.raises(shardfeed.UsageError, match="not a multiple of lanes=3"):
        len(make(numbered(20), shuffle=Windowed(shards=2, lanes=3)))
    with pytest.raises(shardfeed.UsageError, match="shards"):
        Windowed(shards=0)


RANK = """
import json, sys, shardfeed
options = {"shuffle": shardfeed.Windowed(shards=2), "format": "numpy", "index": True, **json.loads(sys.argv[2])}
seen = []
for batch in shardfeed.Loader(sys.argv[1], batch_size=8, rank=1, world_size=2, **options):
    seen += batch["index"].tolist()
    if len(seen) == 16:
        print("started", file=sys.stderr, flush=True)
        sys.stdin.read()
print(seen)
"""


def test_a_paused_rank_loses_nothing(cli, make, large, limited, cache_dir):
    with stays_under(LIMIT, cache_dir):
        paused = cli.spawn(sys.executable, "-c", RANK, large, json.dumps(limited), stdin=subprocess.PIPE)
        paused.wait_for_output("started")
        with make(large, shuffle=Windowed(shards=2), batch_size=8, rank=0, world_size=2, **limited) as loader:
            seen = indices(loader)
        paused.stdin.close()
        assert sorted(seen + paused.finish().json()) == list(range(SHARDS * ROWS))


def test_a_dead_rank_pins_nothing(cli, make, large, limited, cache_dir):
    options = json.dumps(limited)
    dead = cli.spawn(sys.executable, "-c", RANK, large, options, stdin=subprocess.PIPE)
    dead.wait_for_output("started")
    os.kill(dead.pid, signal.SIGKILL)
    dead.wait()
    wait_until(lambda: cli("cache", "rm", "--all", code=ANY) and not cache.tables(cache_dir), "its tables to be free")
    assert len(indices(make(large, shuffle=Windowed(shards=3), seed=1, batch_size=24, **limited))) == SHARDS * ROWS


@pytest.mark.parametrize("shuffle", [False, Windowed(shards=2)], ids=["file order", "windowed"])
def test_a_loader_that_starts_while_another_fills_the_limit_does_not_wait_for_it(
    make, large, limited, cache_dir, shuffle
):
    training = iter(make(large, shuffle=Windowed(shards=3), batch_size=32, **limited))
    indices(training, steps=2)
    wait_until(lambda: len(cache.tables(cache_dir)) >= 5, "the limit to fill")
    with stays_under(LIMIT, cache_dir):
        assert len(set(indices(make(large, shuffle=shuffle, seed=1, batch_size=64, **limited)))) == SHARDS * ROWS
    assert len(indices(training)) == SHARDS * ROWS - 64
