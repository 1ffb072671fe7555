"""Caches on disks that are full, read-only, shared between users, or mounted on several nodes."""

import json
import os
import shutil
import sys

import pytest
from support import MIB
from support.cache import assert_sound, blobs, flip_byte, litter
from support.command import SHARDFEED
from support.data import bulky_rows, documents, gz, jsonl, read_rows, shards, write_all

FILES = shards(3)
GROUP = 4000
MAPPED = """
import json, shardfeed, sys
with shardfeed.Loader(sys.argv[1], batch_size=150, format="numpy", cache_dir=sys.argv[2]) as loader:
    print(json.dumps([next(iter(loader))["id"].tolist(), open("/proc/self/maps").read()]))
"""


@pytest.fixture
def url(origin):
    write_all(origin.root, FILES)
    return f"{origin.url}/part-{{000..002}}.jsonl.gz"


@pytest.fixture
def small(mount, tmp_path):
    return mount("mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path / "small")


@pytest.fixture
def read_only(cli, origin, url, mount, cache_dir, tmp_path):
    """Holds the blobs of `url`, whose origin is gone."""
    cli("prefetch", url, "--download-only", "-o", "m.json")
    origin.stop()
    return mount("mount", "--bind", "-o", "ro", cache_dir, tmp_path / "read-only")


@pytest.mark.parametrize("runs_out", ["at once", "in the download", "in the table"])
def test_a_full_disk_exits_7_and_leaves_the_cache_sound(cli, origin, url, small, runs_out):
    cli("prefetch", url, "--cache-dir", small)
    big = origin.put("big.jsonl", jsonl(bulky_rows(12 * MIB)))
    if runs_out == "in the download":
        origin.fault("ignore_range", times=None)
        origin.fault("chunked", times=None)
    elif runs_out == "in the table":
        big = origin.put("big.jsonl.gz", gz(jsonl([{"text": "x" * 4000}] * 4000)))
    assert "--cache-dir" in cli("prefetch", big, "--cache-dir", small, code=7).stderr
    assert_sound(small)
    assert not litter(small)
    assert read_rows(url, cache_dir=small, offline=True) == documents(150)


def test_a_warm_cache_serves_and_can_be_cleared_with_no_byte_free(cli, url, small):
    cli("prefetch", url, "--cache-dir", small)
    with pytest.raises(OSError, match="No space"):
        (small / "filler").write_bytes(bytes(8 * MIB))
    assert read_rows(url, cache_dir=small) == documents(150)
    cli("prefetch", url, "--cache-dir", small)
    cli("cache", "rm", "--all", "--cache-dir", small)
    assert not blobs(small)


@pytest.mark.parametrize("table_dir", [None, "memory", "scratch"])
def test_a_read_only_cache_opens_by_name_with_tables_elsewhere(cli, url, read_only, table_dir):
    result = cli.python(MAPPED, url, read_only, env={"SHARDFEED_TABLE_DIR": table_dir, "SHARDFEED_OFFLINE": 1})
    ids, maps = json.loads(result.stdout)
    assert ids == list(range(150))
    assert ("/scratch/" if table_dir == "scratch" else "/memfd:") in maps


def test_a_read_only_cache_names_a_file_that_it_lacks_or_that_is_damaged(cli, origin, read_only, cache_dir):
    assert "cannot write" in cli("prefetch", f"{origin.url}/new.jsonl", "--cache-dir", read_only, code=1).stderr
    flip_byte(blobs(cache_dir)[0])
    assert blobs(cache_dir)[0].name in cli("prefetch", "m.json", "--cache-dir", read_only, code=4).stderr


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_two_users_of_one_group_share_a_cache(cli, origin, url, public_dir, umask):
    command, cache = shutil.copy(SHARDFEED, public_dir), public_dir / "cache"
    cache.mkdir()
    os.chown(cache, 0, GROUP)
    cache.chmod(0o2770)

    def run(user, *args):
        identity = {"user": user, "group": user, "extra_groups": [GROUP], "umask": umask, "cwd": public_dir}
        return cli.spawn(command, *args, "--cache-dir", cache, "--json", **identity).finish().json()

    run(4001, "prefetch", url, "--max-shards", 2)
    assert run(4002, "prefetch", url)["tables_built"] == 1
    assert run(4001, "prefetch", url)["tables_built"] == 0
    assert len(origin.gets()) == 3
    flip_byte(blobs(cache)[0], keep_time=False)
    assert run(4003, "prefetch", url)["repairs"] == 1
    assert run(4003, "cache", "rm", "--all")["removed_files"] == 6


@pytest.mark.parametrize("locks", ["shared", "local"])
def test_nodes_that_mount_one_cache_agree_and_map_nothing_across_it(cli, origin, url, mount, tmp_path, locks):
    (tmp_path / "server").mkdir()
    options = ["--multithreaded", "--enable-lock-forwarding"] if locks == "shared" else []
    nodes = [mount("bindfs", *options, tmp_path / "server", tmp_path / f"node-{node}") for node in range(2)]
    origin.hold(100)
    running = [cli.spawn(sys.executable, "-c", MAPPED, url, node) for node in nodes * 2]
    origin.wait_held(3 if locks == "shared" else 6)
    origin.release()
    for process in running:
        ids, maps = json.loads(process.finish().stdout)
        assert ids == list(range(150))
        assert "/node-" not in maps
    assert len(origin.gets()) == (3 if locks == "shared" else 6)
    assert_sound(tmp_path / "server")
    assert len(blobs(tmp_path / "server")) == 3
