"""Listing, cleaning, pinning and limiting a cache."""

import os
import time

import pytest
from support import MIB, data
from support.cache import blobs, litter, tables
from support.data import bulky_rows, jsonl

import shardfeed


@pytest.fixture
def fetch(cli, origin):
    """Prefetches a dataset whose blob and table take about 1 MiB each, and writes NAME.json."""

    def run(name, *args, **options):
        url = origin.put(f"{name}.jsonl", jsonl(bulky_rows(MIB, ord(name))))
        return cli("prefetch", url, "-o", f"{name}.json", *args, **options)

    return run


@pytest.fixture
def held(cli):
    """The names of the datasets in the cache."""
    return lambda: sorted(each["source"][-7] for each in cli("cache", "ls", "--json").json()["datasets"])


def test_ls_shows_each_dataset_under_headers_and_a_total(cli, fetch, origin, cache_dir):
    fetch("a"), fetch("b"), cli("cache", "pin", "b.json")
    header, first, second, total = cli("cache", "ls").stdout.splitlines()
    assert header.split() == ["FILES", "BLOBS", "TABLES", "TOTAL", "LAST", "USED", "STATE", "DATASET"]
    assert [row.split()[-2:] for row in (first, second)] == [
        ["-", f"{origin.url}/a.jsonl"],
        ["pinned", f"{origin.url}/b.jsonl"],
    ]
    assert total.startswith("total: 2 datasets, 4 files, 4.")
    listing = cli("cache", "ls", "--json").json()
    for key, files in {"blob_bytes": blobs(cache_dir), "table_bytes": tables(cache_dir)}.items():
        assert sum(each[key] for each in listing["datasets"]) == sum(file.stat().st_size for file in files)
    assert len(cli("cache", "ls", "--files").stdout.splitlines()) == 6


def test_gc_removes_what_is_old_and_a_dry_run_says_the_same_and_removes_nothing(cli, fetch, held, cache_dir):
    fetch("a")
    for stamp in cache_dir.glob("records-v1/*.stamp"):
        os.utime(stamp, (time.time() - 31 * 86400,) * 2)
    fetch("b")
    data.write(cache_dir / "tmp-v1/left-behind", "12345"), data.write(cache_dir / "tmp-v1/left-behind.journal", "1")
    assert "would remove 4 files" in cli("cache", "gc", "--older-than", "30d", "--dry-run").stdout
    planned = cli("cache", "gc", "--older-than", "30d", "--dry-run", "--json").json()
    assert (held(), len(litter(cache_dir))) == (["a", "b"], 2)
    done = cli("cache", "gc", "--older-than", "30d", "--json").json()
    assert (held(), litter(cache_dir)) == (["b"], [])
    assert (done["removed_files"], done["removed_bytes"]) == (planned["removed_files"], planned["removed_bytes"])
    assert "needs a unit" in cli("cache", "gc", "--older-than", "30", code=2).stderr


def test_a_pinned_dataset_outlasts_eviction_gc_and_rm_until_it_is_unpinned(cli, fetch, held, origin):
    fetch("a"), fetch("b"), cli("cache", "pin", "a.json")
    assert "evicted 2 files" in fetch("c", "--cache-limit", "5MiB").stdout
    assert held() == ["a", "c"]
    cli("cache", "gc", "--older-than", "0s", "--cache-limit", "1KB")
    assert "kept 2 files pinned" in cli("cache", "rm", "--all").stdout
    assert "too small" in fetch("b", "--cache-limit", "3MiB", code=7).stderr
    cli("verify", "a.json")
    cli("cache", "unpin", "a.json"), cli("cache", "rm", "--all")
    assert held() == []
    assert "not pinned" in cli("cache", "unpin", "a.json", code=2).stderr


def test_a_pin_covers_what_comes_later_and_what_another_pin_shares(cli, fetch, held, origin):
    fetch("a", "--count-only")
    cli("prefetch", f"{origin.url}/a.jsonl", "--count-only", "--columns", "id", "-o", "narrow.json")
    assert "lacks 1 shard" in cli("cache", "pin", "a.json").stdout
    cli("cache", "pin", "narrow.json"), cli("prefetch", "a.json"), cli("cache", "unpin", "a.json")
    cli("cache", "rm", "--all"), cli("verify", "narrow.json")
    cli("cache", "unpin", "--all"), cli("cache", "rm", "--all")
    assert held() == []
    cli("prefetch", "a.json"), cli("cache", "pin", "a.json"), cli("cache", "unpin", code=2)
    cli("cache", "unpin", env={"SHARDFEED_ALL": "1"}), cli("cache", "rm", "--all")
    assert held() == []
    assert "not a manifest" in cli("cache", "pin", f"{origin.url}/a.jsonl", code=2).stderr


def test_the_caches_own_limit_holds_for_everyone_and_a_users_cannot_undercut_it(cli, fetch, held, origin, cache_dir):
    cli("cache", "limit", "5MiB")
    fetch("a"), fetch("b"), fetch("c")
    assert held() == ["b", "c"]
    assert "--cache-limit 1.0 MiB is ignored" in fetch("c", "--cache-limit", "1MiB").stderr
    everything = f"would remove {len(blobs(cache_dir)) + len(tables(cache_dir))} files"
    assert everything in cli("cache", "gc", "--cache-limit", "500KiB", "--dry-run").stdout
    assert everything in cli("cache", "rm", "--all", "--dry-run").stdout
    assert held() == ["b", "c"]
    with shardfeed.Loader(f"{origin.url}/a.jsonl", batch_size=8, format="numpy", cache_limit="1TB") as loader:
        next(iter(loader))
    assert held() == ["a", "c"]
    assert cli("cache", "limit", "--json").json()["cache_limit"] == 5 * MIB
    assert "neither a size" in cli("cache", "limit", "500", code=2).stderr

    data.write(cache_dir / "policy-v1/limit", "")
    assert "set it again" in fetch("b", code=2).stderr
    cli("cache", "limit", "none"), fetch("b")
    assert held() == ["a", "b", "c"]


def test_a_private_source_is_announced_once_if_a_group_can_read_the_cache(cli, hub, origin, public_dir, tmp_path):
    files = data.shards(3)
    hub.upload("org/secret", files, access="gated"), hub.upload("org/open", files), data.write_all(origin.root, files)
    closed, pictures = data.write_all(public_dir / "closed", files), public_dir / "pictures"
    data.write_all(pictures, {"cat/1.wav": b"1", "dog/2.wav": b"2"})
    closed.chmod(0o700), pictures.chmod(0o700)
    cases = [
        ("hf://datasets/org/secret", hub.token, 1),
        (origin.url + "/part-{000..002}.jsonl.gz?X-Amz-Signature=SECRET", None, 1),
        (closed, None, 1),
        (pictures, None, 1),
        ("hf://datasets/org/open", None, 0),
        (origin.url + "/part-{000..002}.jsonl.gz", None, 0),
        (data.write_all(public_dir / "open", files), None, 0),
    ]
    for number, (source, token, warnings) in enumerate(cases):
        (shared := tmp_path / f"shared-{number}").mkdir()
        shared.chmod(0o2775)
        said = cli("prefetch", source, "--cache-dir", shared, env={"HF_TOKEN": token}).stderr
        assert (said.count("can read its copy"), "SECRET" in said) == (warnings, False), source
    assert "can read its copy" not in cli("prefetch", closed).stderr


def test_a_daemon_under_the_caches_own_limit_is_ready_only_with_its_tables(cli, fetch, held):
    fetch("a", "--count-only"), cli("cache", "limit", "1GB")
    cli.start("serve", "a.json")
    cli("wait")
    assert held() == ["a"]


@pytest.mark.parametrize(("options", "limit"), [([], 2.9), (["--download-only"], 1.9)])
def test_a_download_of_unknown_size_that_outgrows_its_room_ends_under_the_limit(cli, origin, held, options, limit):
    cli("prefetch", origin.put("a.jsonl", jsonl(bulky_rows(MIB, 0))), "--download-only")
    cli("prefetch", origin.put("b.jsonl", jsonl(bulky_rows(MIB, 1))), "--cache-limit", f"{limit}MiB", *options)
    assert held() == ["b"]
