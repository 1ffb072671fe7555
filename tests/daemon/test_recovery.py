"""A daemon that loses its folders or its life, and ranks that go on."""

from pathlib import Path

import pytest
from support import MIB, data, wait_until
from support.cache import tables

import shardfeed


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def test_a_cleaner_may_remove_the_caches_empty_folders(serve, source, cache_dir):
    daemon = serve("--cache-limit", "1GB")
    for folder in [*cache_dir.iterdir(), cache_dir]:
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    assert not (cache_dir / "tmp-v1").exists()
    with daemon.loader(source) as loader:
        assert ids(loader) == list(range(200))


@pytest.mark.parametrize("count", [200, 600])
def test_a_global_shuffle_outlives_the_daemon_once_its_tables_are_ready(serve, tmp_path, cache_dir, count):
    daemon = serve(data.write_all(tmp_path / "d", data.shards(count, rows=2)))
    daemon.wait()
    with daemon.loader(batch_size=1, shuffle=True, socket_timeout=1) as loader:
        batches = iter(loader)
        seen = ids([next(batches)])
        wait_until(lambda: Path("/proc/self/maps").read_text().count(f"{cache_dir}/tables-v1") >= count, "all leases")
        daemon.kill()
        assert sorted(seen + ids(batches)) == list(range(2 * count))


def test_a_rank_may_still_spill_after_a_restart(cli, serve, tmp_path, cache_dir):
    for name, count in (("mine", 6), ("other", 5)):
        files = {f"{at}.jsonl": data.jsonl(data.bulky_rows(MIB, f"{name}{at}")) for at in range(count)}
        cli("prefetch", data.write_all(tmp_path / name, files), "--count-only", "-o", f"{name}.json")
    daemon = serve("--cache-limit", "5.6MiB")
    with daemon.loader(tmp_path / "other.json", shuffle=True) as other, daemon.loader(tmp_path / "mine.json") as mine:
        ids(other)
        held = tables(cache_dir)
        batches = iter(mine)
        seen = ids([next(batches)])
        daemon.kill()
        daemon.start()
        assert seen + ids(batches) == list(range(256)) * 6
        assert tables(cache_dir) == held


def test_status_counts_only_the_shards_of_what_is_served(serve, source, tmp_path):
    daemon = serve(data.write_all(tmp_path / "one", data.shards(1, start=1000)))
    daemon.wait()
    with daemon.loader(source) as loader:
        ids(loader)
        status = daemon.status()
    assert (status["shards_done"], status["shards"]) == (1, 1)


def test_a_mix_is_one_client(serve, tmp_path):
    daemon = serve()
    folders = [data.write_all(tmp_path / str(at), data.shards(2, start=100 * at)) for at in range(5)]
    with daemon.loader(shardfeed.Mix(dict.fromkeys(map(str, folders), 1))) as loader:
        assert sorted(ids(loader)) == list(range(500))
        assert "\nshardfeed_clients 1\n" in daemon.get("/metrics")[1]
