"""Tables behind a Loader: shared, checked, repaired, and let go of under a limit."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cache, data

import shardfeed
from loader.streams import indices


@pytest.mark.parametrize("place", [None, -3], ids=["block", "index"])
def test_a_damaged_table_is_repaired_unseen(cli, make, images, cache_dir, place):
    source, pixels, _ = images
    cli("prefetch", source)
    (table,) = cache.tables(cache_dir)
    cache.flip_byte(table, place and table.stat().st_size + place)
    for batch in make(source, batch_size=64, shuffle=True, num_threads=3):
        assert np.array_equal(batch["image"], pixels[batch["index"]])


def test_a_manifest_with_a_wrong_count_is_an_error(cli, make, numbered, tmp_path):
    manifest = cli.prefetch(numbered(8))
    manifest["splits"]["train"]["rows"] = manifest["splits"]["train"]["files"][0]["rows"] = 9
    with pytest.raises(shardfeed.Error, match=r"000\.jsonl"):
        list(make(data.write(tmp_path / "manifest.json", json.dumps(manifest))))


def test_a_failed_shard_raises_at_its_own_step_and_keeps_the_position(cli, make, origin, tmp_path):
    data.write_all(origin.root, data.shards(2, rows=8))
    cli("prefetch", origin.url + "/part-{000..001}.jsonl.gz", "--cache-dir", "other", "-o", "manifest.json")
    (origin.root / "part-001.jsonl.gz").unlink()
    loader = make(tmp_path / "manifest.json")
    batches = iter(loader)
    assert indices(batches, steps=2) == list(range(8))
    for _ in range(2):
        with pytest.raises(shardfeed.SourceError, match="part-001"):
            next(batches)
    assert loader.state_dict()["offset"] == 8


def test_file_order_reads_more_than_the_cache_limit_and_a_shuffle_is_refused(cli, make, tmp_path):
    data.write_all(tmp_path / "data", {f"{at}.jsonl": data.jsonl(data.bulky_rows(1 << 20, at)) for at in range(10)})
    cli("prefetch", "data", "--count-only", "-o", "manifest.json")
    with make(tmp_path / "manifest.json", cache_limit="4MiB", batch_size=50) as loader:
        assert indices(loader) + indices(loader) == list(range(2560)) * 2
    with pytest.raises(shardfeed.NoSpaceError):
        list(make(tmp_path / "manifest.json", cache_limit="4MiB", shuffle=True))


MANY_SHARDS = """
import resource, sys, shardfeed
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
loader = shardfeed.Loader(sys.argv[1], batch_size=64, shuffle=True, format="numpy")
print(sorted(number for batch in loader for number in batch["id"]) == list(range(400)))
"""


def test_shards_need_no_open_files(cli, numbered, socket):
    assert cli.python(MANY_SHARDS, numbered(*[1] * 400), env={"SHARDFEED_SOCKET": socket}).stdout == "True\n"


RANK = """
import sys, shardfeed
loader = shardfeed.Loader(sys.argv[1], batch_size=64, shuffle=True, format="numpy")
print("read", sum(len(batch["label"]) for _ in range(3) for batch in loader), flush=True)
sys.stdin.read()
"""


def test_eight_ranks_share_one_copy(cli, socket, tmp_path):
    rows = 120_000
    files = {
        "images-idx3-ubyte": data.idx(np.ones((rows, 28, 28), np.uint8)),
        "labels-idx1-ubyte": data.idx([0] * rows),
    }
    source = data.write_all(tmp_path / "data", {f"train-{name}": content for name, content in files.items()})
    options = {"env": {"SHARDFEED_SOCKET": socket, "OPENBLAS_NUM_THREADS": 1}, "stdin": subprocess.PIPE}
    ranks = [cli.spawn(sys.executable, "-c", RANK, source, **options) for _ in range(8)]
    for rank in ranks:
        rank.wait_for_output(f"read {3 * rows}", timeout=120)
    lines = [line.split() for rank in ranks for line in Path(f"/proc/{rank.pid}/smaps_rollup").read_text().splitlines()]
    shared_kib = sum(int(fields[1]) for fields in lines if fields[0] == "Pss:")
    assert rows * 784 < shared_kib * 1024 < rows * 784 + 8 * 40e6
