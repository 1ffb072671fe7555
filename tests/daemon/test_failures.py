"""Daemons and ranks that are killed, and clients that misbehave."""

import os
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import cache, data, wait_until
from support.command import ANY

import shardfeed

HELLO = struct.pack("<I", 4) + b"\x12\x02\x08\x01"


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def test_a_rank_that_holds_its_tables_never_notices_the_daemons_death(serve, source):
    daemon = serve(source)
    loader = daemon.loader(shuffle=True, socket_timeout=1)
    list(loader)
    batches = iter(loader)
    first = next(batches)
    daemon.kill()
    assert sorted(ids([first, *batches])) == sorted(ids(loader)) == list(range(200))


def test_a_rank_that_needs_a_table_carries_on_after_a_restart(cli, serve, source, origin):
    cli("prefetch", source, "--count-only", "-o", "manifest.json")
    origin.hold(path="part-002")
    daemon = serve("manifest.json", "--on-demand")
    with ThreadPoolExecutor() as pool, daemon.loader() as loader:
        reading = pool.submit(ids, loader)
        wait_until(lambda: loader.state_dict()["offset"] == 100, "the rank to reach the held shard")
        daemon.kill()
        origin.clear_faults()
        origin.release()
        daemon.start()
        assert reading.result(timeout=60) == list(range(200))


def test_the_wait_for_a_daemon_is_bounded(tmp_path):
    with pytest.raises(shardfeed.Error, match="no answer from a daemon"):
        shardfeed.Loader(batch_size=1, format="numpy", socket=tmp_path / "absent", socket_timeout="100ms")


KILLED_RANKS = """
import os, signal, sys, numpy, shardfeed
for _ in range(100):
    if os.fork() == 0:
        next(iter(shardfeed.Loader(sys.argv[1], batch_size=10, shuffle=True, format="numpy")))
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.wait()[1] == signal.SIGKILL
"""


def test_a_hundred_killed_ranks_leave_nothing_behind_and_delay_nobody(cli, serve, tmp_path, cache_dir):
    folder, daemon = data.write_all(tmp_path / "rows", data.shards(4)), serve()
    idle = daemon.resources()
    with daemon.loader(folder) as survivor:
        killed = cli.spawn(sys.executable, "-c", KILLED_RANKS, folder, env={"SHARDFEED_SOCKET": daemon.socket})
        while killed.poll() is None:
            assert ids(survivor) == list(range(200))
        killed.finish()
    wait_until(lambda: not daemon.status()["ranks"], "the ranks to be forgotten")
    wait_until(lambda: cli("cache", "rm", "--all", code=ANY) and not cache.tables(cache_dir), "the leases to end")
    # The decoding threads stay.
    wait_until(lambda: daemon.resources()[0] <= idle[0], "the descriptors to close")
    assert daemon.resources()[1] <= idle[1] + os.cpu_count() + 1


def test_twenty_killed_daemons_leave_nothing_behind(serve, source, cache_dir, origin):
    segments, daemon = set(os.listdir("/dev/shm")), serve(source)
    for _ in range(20):
        with daemon.loader() as loader:
            assert ids(loader) == list(range(200))
        daemon.kill()
        daemon.start()
    assert not [name for name in set(os.listdir("/dev/shm")) - segments if "shardfeed" in name]
    assert (cache.litter(cache_dir), len(origin.gets())) == ([], 4)


def test_64_clients_at_once_cause_one_download(serve, source, origin):
    daemon = serve()

    def read(rank):
        with daemon.loader(source, rank=rank, world_size=64, batch_size=1, drop_last=True) as loader:
            return ids(loader)

    with ThreadPoolExecutor(64) as pool:
        assert sorted(number for share in pool.map(read, range(64)) for number in share) == list(range(192))
    assert len(origin.gets()) == 4


@pytest.mark.parametrize(
    "sent",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\xff" * 4,
        HELLO + b"\xff" * 4,
        HELLO + b"\x03\0\0\0\xff\xff\xff",
        HELLO + b"\x09\0\0\0a",
    ],
    ids=["http", "oversize greeting", "oversize request", "garbage", "stalled"],
)
def test_a_client_that_misbehaves_is_dropped_and_delays_nobody(serve, source, sent):
    daemon = serve(source)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(daemon.socket))
        client.sendall(sent)
        assert ids(daemon.loader()) == list(range(200))
        daemon.process.wait_for_output("dropped a connection")
    assert daemon.get("/healthz")[0] == 200
