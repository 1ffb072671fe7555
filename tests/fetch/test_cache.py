"""Damage to the cache, and its care: verify, ls, gc and rm."""

import stat

import pytest
from support import MIB
from support.cache import assert_sound, blob_of, blobs, flip_byte, litter, tables
from support.data import bulky_rows, digests, documents, jsonl, read_rows, shards, write_all

import shardfeed

FILES = shards(3)
NAME = "part-001.jsonl.gz"


@pytest.fixture
def manifest(cli, origin, tmp_path):
    write_all(origin.root, FILES)
    cli("prefetch", f"{origin.url}/part-{{000..002}}.jsonl.gz", "-o", "m.json")
    origin.clear_log()
    return tmp_path / "m.json"


def damage(cache, *, blob=False, table=False):
    if blob:
        flip_byte(blob_of(cache, FILES[NAME]))
    for path in tables(cache) if table else []:
        flip_byte(path)


def test_blobs_are_read_only_and_the_umask_is_honoured(cli, origin, cache_dir):
    cli("prefetch", origin.put(NAME, FILES[NAME]), umask=0o027)
    assert {stat.S_IMODE(path.stat().st_mode) for path in blobs(cache_dir) + tables(cache_dir)} == {0o440}
    assert not [path for path in cache_dir.rglob("*") if path.stat().st_mode & 0o027]


def test_a_damaged_table_is_rebuilt_offline_before_a_wrong_value_is_read(manifest, cache_dir):
    damage(cache_dir, table=True)
    assert read_rows(manifest, offline=True) == documents(150)


def test_a_damaged_blob_behind_a_damaged_table_is_fetched_again(manifest, origin, cache_dir):
    damage(cache_dir, blob=True, table=True)
    assert read_rows(manifest) == documents(150)
    assert [request.path for request in origin.requests()] == [f"/{NAME}"]
    assert_sound(cache_dir)


def test_offline_the_error_names_the_damaged_blob(manifest, cache_dir):
    damage(cache_dir, blob=True, table=True)
    with pytest.raises(shardfeed.Error, match=f"{NAME}.*damaged"):
        read_rows(manifest, offline=True)


def test_a_changed_time_makes_prefetch_rehash_and_repair(cli, manifest, cache_dir):
    flip_byte(blob_of(cache_dir, FILES[NAME]), keep_time=False)
    assert cli("prefetch", manifest, "--json").json()["repairs"] == 1
    assert_sound(cache_dir)


def test_an_export_never_hands_on_a_damaged_blob(cli, manifest, cache_dir, tmp_path):
    damage(cache_dir, blob=True)
    assert NAME in cli("prefetch", manifest, "--export", "out", "--offline", code=4).stderr
    assert not (tmp_path / "out/data-files.json").exists()
    cli("prefetch", manifest, "--export", "out")
    assert (tmp_path / "out/files" / NAME).read_bytes() == FILES[NAME]


def test_damaged_records_cost_only_time(cli, manifest, cache_dir):
    for record in cache_dir.glob("records-v1/*"):
        flip_byte(record)
    assert read_rows(manifest, offline=True) == documents(150)


@pytest.mark.parametrize("what", ["blob", "table"])
def test_verify_finds_damage_and_repair_mends_it(cli, manifest, origin, cache_dir, what):
    cli("verify", manifest)
    damage(cache_dir, **{what: True})
    found = cli("verify", manifest, "--json", code=4).json()["problems"]
    assert (NAME, what) in [(problem["name"], problem["what"]) for problem in found]
    assert origin.connections() == 0
    cli("verify", manifest, "--repair")
    cli("verify", manifest)
    assert len(origin.gets()) == (what == "blob")


def test_verify_tells_a_missing_file_from_a_damaged_one(cli, manifest, cache_dir):
    blob_of(cache_dir, FILES[NAME]).unlink()
    assert NAME in cli("verify", manifest, code=5).stderr


def test_ls_names_what_the_cache_holds(cli, manifest):
    entries = cli("cache", "ls", "--json").json()["entries"]
    assert {entry["name"]: entry["digest"] for entry in entries if entry["kind"] == "blob"} == digests(FILES)
    assert sorted(entry["name"] for entry in entries if entry["kind"] == "table") == list(FILES)


def test_rm_removes_one_source_and_leaves_the_others(cli, manifest, origin, cache_dir):
    other = origin.put("other.jsonl", jsonl(documents(5, 999)))
    cli("prefetch", other)
    cli("cache", "rm", manifest)
    assert (len(blobs(cache_dir)), len(tables(cache_dir))) == (1, 1)
    cli("prefetch", other, "--offline")


def test_a_running_loader_is_not_disturbed_by_rm_or_gc(cli, manifest):
    with shardfeed.Loader(str(manifest), batch_size=50, format="numpy", offline=True) as loader:
        first = [batch["id"].tolist() for batch in loader]
        assert cli("cache", "rm", "--all", "--json").json()["in_use"] >= 3
        cli("cache", "gc", "--cache-limit", "1KB")
        assert [batch["id"].tolist() for batch in loader] == first


def test_gc_leaves_a_download_that_is_under_way(cli, origin, cache_dir):
    content = jsonl(bulky_rows(MIB))
    origin.hold(MIB // 2)
    running = cli.start("prefetch", origin.put("rows.jsonl", content))
    origin.wait_held()
    before = litter(cache_dir)
    cli("cache", "gc")
    assert set(before) <= set(litter(cache_dir))
    origin.release()
    running.finish()
    assert origin.bytes_sent() == len(content)


def test_gc_evicts_what_was_least_recently_used(cli, origin, cache_dir):
    contents = [jsonl(bulky_rows(MIB, seed)) for seed in range(3)]
    urls = [origin.put(f"{number}.jsonl", content) for number, content in enumerate(contents)]
    for url in [*urls, urls[0]]:
        cli("prefetch", url, "--download-only")
    cli("cache", "gc", "--cache-limit", "2.5MiB")
    assert [blob_of(cache_dir, content).exists() for content in contents] == [True, False, True]


def test_a_file_larger_than_the_disk_exits_7_before_it_is_fetched(cli, origin, cache_dir):
    origin.fault("headers", set={"Content-Range": f"bytes 0-9/{1 << 60}"})
    assert "--cache-dir" in cli("prefetch", origin.put("rows.jsonl", '{"a": 10}\n'), code=7).stderr
    assert (len(origin.requests()), litter(cache_dir)) == (1, [])
