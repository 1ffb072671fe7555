"""Rates, waits by cause, and the one warning."""

import threading
import time

import numpy as np
import pytest
from support import data, of_threads, wait_until

import shardfeed
from loader.streams import indices


def test_stats_count_what_was_delivered(make, numbered):
    loader = make(numbered(9), rank=1, world_size=2)
    list(loader), indices(loader, steps=1)
    stats = loader.stats()
    assert [stats[name] for name in ("rank", "world_size", "epoch", "batches", "samples")] == [1, 2, 1, 3, 8]
    assert stats["samples_per_second"] == pytest.approx(8 / stats["seconds"])
    assert stats["wait_share"] == pytest.approx(sum(stats["wait_seconds"].values()) / stats["seconds"])
    assert list(stats["wait_seconds"]) == ["download", "decode", "disk", "gather", "python"]


def test_a_slow_download_is_named_in_the_stats_and_in_one_warning(cli, either, origin, tmp_path, caplog):
    data.write_all(origin.root, data.shards(2, start=hash(tmp_path) % 10**12))
    cli("prefetch", origin.url + "/part-{000..001}.jsonl.gz", "--cache-dir", "other", "-o", "manifest.json")
    origin.hold(path="part-001")
    loader = either(tmp_path / "manifest.json")
    reader = threading.Thread(target=lambda: [list(loader) for _ in range(3)])
    reader.start()
    try:
        wait_until(lambda: caplog.messages, "the warning")
        waits = loader.stats()["wait_seconds"]
    finally:
        origin.release()
        reader.join()
    (warning,) = caplog.messages
    assert "rank 0 waited" in warning and "download" in warning
    assert max(waits, key=waits.get) == "download"


@pytest.mark.parametrize("works", [False, True])
def test_slow_gathering_warns_unless_the_loop_only_reads(make, tmp_path, caplog, works):
    source = data.write_all(tmp_path, {"a-images-idx3-ubyte": data.idx(np.ones((16, 2048, 1024), np.uint8))})
    loader = make(source, shuffle=True, batch_size=2, num_threads=1, transforms={"image": shardfeed.Normalize(1, 2)})
    while sum(loader.stats()["wait_seconds"].values()) < 1.1:
        for _ in loader:
            done = time.perf_counter() + works * 300e-6
            while time.perf_counter() < done:
                pass
    assert ["mostly on gather" in message for message in caplog.messages] == [True] * works


def gatherers():
    return [status for status in of_threads("status").values() if status.startswith("Name:\tsf-gather\n")]


def test_an_idle_loader_never_wakes(make, numbered):
    next(iter(make(numbered(100), num_threads=2)))
    wait_until(lambda: len(gatherers()) == 2, "the threads")

    def is_still():
        def switches():
            return [line for status in gatherers() for line in status.splitlines() if "ctxt" in line]

        before = switches()
        time.sleep(0.3)
        return switches() == before and all("State:\tS" in status for status in gatherers())

    wait_until(is_still, "the threads to sleep for good", timeout=10)


def test_the_next_epoch_is_gathered_before_it_is_asked_for(cli, make, origin, tmp_path):
    data.write_all(origin.root, data.shards(2, rows=8))
    cli("prefetch", origin.url + "/part-{000..001}.jsonl.gz", "--cache-dir", "other", "-o", "manifest.json")
    origin.clear_log()
    loader = make(tmp_path / "manifest.json")
    loader.seek(3)
    assert indices(loader) == [12, 13, 14, 15]
    assert wait_until(lambda: origin.gets("part-000"), "the next epoch's first shard")
