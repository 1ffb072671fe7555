"""Processes that are killed, and locks that do not work."""

import json
import random
import shutil
import signal
import sys
import time

import pytest
from support import MIB, wait_until
from support.cache import assert_sound, blobs, litter, tables
from support.data import bulky_rows, files_of, gz, jsonl, noise, sha256, shards, sums, write, write_all
from support.stub_locks import RESULTS, stub_locks

NAME = "rows.jsonl"
CONTENT = jsonl(bulky_rows(20 * MIB))


def saved_bytes(cache):
    """How much the journals of unfinished downloads claim."""
    try:
        journals = [path.read_text().split("\n")[0].split(" ", 1)[1] for path in cache.glob("tmp-v1/*.journal")]
        return sum(part["end"] - part["start"] for journal in journals for part in json.loads(journal)["done"])
    except (OSError, IndexError, ValueError):
        return 0


def stop_at_60_percent(cli, origin, cache_dir, *options, how=signal.SIGKILL):
    origin.hold(int(0.6 * len(CONTENT)))
    running = cli.start("prefetch", origin.put(NAME, CONTENT), *options)
    wait_until(lambda: saved_bytes(cache_dir) > 0.59 * len(CONTENT), "the bytes to arrive")
    running.send_signal(how)
    running.wait()
    origin.disconnect()
    origin.clear_faults()
    origin.clear_log()
    assert not blobs(cache_dir)
    return f"{origin.url}/{NAME}"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
@pytest.mark.parametrize("published", [True, False], ids=["digest", "no digest"])
def test_a_rerun_fetches_little_more_than_the_rest(cli, origin, cache_dir, tmp_path, published, how):
    options = ["--checksums", write(tmp_path / "sums", sums({NAME: CONTENT}))] if published else []
    url = stop_at_60_percent(cli, origin, cache_dir, *options, how=how)
    assert files_of(cli.prefetch(url, *options)) == {NAME: sha256(CONTENT)}
    assert origin.bytes_sent() < 0.42 * len(CONTENT)


def test_a_rerun_starts_afresh_if_the_file_has_changed(cli, origin, cache_dir):
    url = stop_at_60_percent(cli, origin, cache_dir)
    changed = jsonl(bulky_rows(20 * MIB, seed=1))
    origin.put(NAME, changed)
    assert files_of(cli.prefetch(url, "--retries", 0)) == {NAME: sha256(changed)}


def test_a_rerun_starts_afresh_if_ranges_are_now_ignored(cli, origin, cache_dir):
    url = stop_at_60_percent(cli, origin, cache_dir)
    origin.fault("ignore_range", times=None)
    assert files_of(cli.prefetch(url, "--retries", 0)) == {NAME: sha256(CONTENT)}


@pytest.mark.parametrize("size", [0, len(CONTENT), 2 * len(CONTENT)], ids=["empty", "full size", "oversize"])
def test_a_partial_file_of_rubbish_is_got_over_unaided(cli, origin, cache_dir, tmp_path, size):
    options = ["--checksums", write(tmp_path / "sums", sums({NAME: CONTENT})), "--download-only"]
    url = stop_at_60_percent(cli, origin, cache_dir, *options)
    next(cache_dir.glob("tmp-v1/*.journal")).with_suffix("").write_bytes(bytes(size))
    assert files_of(cli.prefetch(url, *options, "--retries", 0)) == {NAME: sha256(CONTENT)}
    assert not litter(cache_dir)


def test_a_kill_at_any_of_200_points_leaves_nothing_bad(cli, origin, cache_dir, tmp_path):
    files = shards(4, rows=400) | {"part-004.jsonl.gz": gz(jsonl(bulky_rows(MIB)), level=1)}
    write_all(origin.root, files)
    command = ["prefetch", f"{origin.url}/part-{{000..004}}.jsonl.gz", "-o", "out/m.json", "--quiet"]
    started = time.monotonic()
    cli(*command)
    duration, manifest = time.monotonic() - started, (tmp_path / "out/m.json").read_bytes()
    good_tables = {table.name: table.read_bytes() for table in tables(cache_dir)}
    rng, reached, kills = random.Random(3), set(), 0
    while kills < 200:
        # Half of the runs start on what the last one left.
        if rng.random() < 0.5 or (tmp_path / "out/m.json").exists():
            shutil.rmtree(cache_dir, ignore_errors=True)
            shutil.rmtree(tmp_path / "out", ignore_errors=True)
        running = cli.start(*command)
        time.sleep(rng.random() * duration)
        running.kill()
        assert running.wait() in (0, -signal.SIGKILL), running.output()
        # The points follow the machine's pace, so that they stay spread over the whole run.
        duration *= 0.85 if running.returncode == 0 else 1.02
        kills += running.returncode != 0
        running.close()
        assert_sound(cache_dir)
        assert all(table.read_bytes() == good_tables[table.name] for table in tables(cache_dir))
        assert all(path.read_bytes() == manifest for path in tmp_path.glob("out/m.json"))
        reached.add((len(blobs(cache_dir)), len(tables(cache_dir))))
        if kills % 20 == 0:
            cli(*command, timeout=20)
            assert (tmp_path / "out/m.json").read_bytes() == manifest
            cli("cache", "gc")
            assert not litter(cache_dir)
    assert len(reached) >= 5, f"the kills fell on too few stages: {reached}"


@pytest.mark.parametrize("result", RESULTS)
def test_eight_fetchers_with_no_working_locks_leave_one_valid_blob(cli, origin, cache_dir, result):
    content = jsonl(bulky_rows(2 * MIB))
    url = origin.put(NAME, content)
    origin.hold(3 * MIB // 2)
    running = [cli.start("prefetch", url, wrap=stub_locks(result)) for _ in range(8)]
    origin.wait_held(8)
    origin.release()
    first = wait_until(lambda: blobs(cache_dir), "a blob")[0].stat()
    for process in running:
        process.finish()
    (blob,) = blobs(cache_dir)
    assert blob.read_bytes() == content
    assert (blob.stat().st_ino, blob.stat().st_mtime_ns) == (first.st_ino, first.st_mtime_ns)


def test_a_waiter_takes_over_from_a_holder_that_is_killed(cli, origin, cache_dir):
    url = origin.put(NAME, CONTENT)
    origin.hold(MIB)
    holder = cli.start("prefetch", url)
    origin.wait_held()
    waiter = cli.start("prefetch", url)
    holder.kill()
    origin.release()
    waiter.finish(timeout=30)
    assert [blob.name for blob in blobs(cache_dir)] == [sha256(CONTENT)]


def peak_memory(cli, *args):
    """In bytes. A child's `ru_maxrss` starts at its parent's, so a small process stands between."""
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    return 1024 * int(cli(*args, "--quiet", wrap=[sys.executable, "-I", "-S", "-c", script]).stdout)


def test_peak_memory_does_not_grow_with_the_file(cli, origin, cache_dir, tmp_path):
    peaks = []
    for size in (40 * MIB, 240 * MIB):
        content = noise(MIB) * (size // MIB)
        listed = write(tmp_path / "sums", sums({"big.bin": content}))
        peaks.append(
            peak_memory(cli, "prefetch", origin.put("big.bin", content), "--checksums", listed, "--download-only")
        )
        assert sha256(content) in [blob.name for blob in blobs(cache_dir)]
    shutil.rmtree(cache_dir)
    shutil.rmtree(origin.root)
    assert peaks[1] < peaks[0] + 24 * MIB
