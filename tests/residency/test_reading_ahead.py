"""What is prepared ahead of a rank, and what is let go behind it."""

import os

import pytest
from support import wait_until
from support.cache import tables
from support.data import shards, write_all

import shardfeed

# To root nothing is read-only. The imports come first, because another user may not be able to read them.
IN_A_READ_ONLY_CACHE = """
import encodings.idna, os, sys, numpy, shardfeed
os.chdir(sys.argv[1])
if os.getuid() == 0:
    os.setuid(65534)
most = rows = 0
for batch in shardfeed.Loader("m.json", batch_size=25, format="numpy", cache_dir="cache", offline=True):
    rows += len(batch["id"])
    most = max(most, len({line.split()[4] for line in open("/proc/self/maps") if "memfd:shardfeed" in line}))
print(rows, most)
"""


def test_one_failure_does_not_end_reading_ahead(cli, origin, cache_dir, tmp_path):
    write_all(origin.root, shards(40))
    cli("prefetch", origin.url + "/part-{000..039}.jsonl.gz", "-o", "m.json", "--cache-dir", "elsewhere")
    origin.fault("status", code=503, path="part-005")
    with shardfeed.Loader(tmp_path / "m.json", batch_size=1, format="numpy", retries=0) as loader:
        next(iter(loader))
        wait_until(lambda: len(tables(cache_dir)) >= 39, "every other table")


@pytest.mark.parametrize("shuffle", [False, shardfeed.Windowed(shards=2)], ids=["file", "windowed"])
def test_a_rank_under_a_limit_lets_go_of_what_it_has_passed(counted, limited, cache_dir, shuffle):
    options = {"batch_size": 64, "format": "numpy", "shuffle": shuffle, **limited("3MiB")}
    with shardfeed.Loader(counted("data", [1 << 19] * 20), **options) as loader:
        assert sum(len(batch["id"]) for batch in loader) == 20 * 128
    assert len(tables(cache_dir)) < 6


@pytest.mark.parametrize("has_tables", [True, False])
def test_in_file_order_a_read_only_cache_is_not_copied_whole(cli, origin, public_dir, has_tables):
    write_all(origin.root, shards(40, rows=500))
    source = origin.url + "/part-{000..039}.jsonl.gz"
    cli("prefetch", source, "-o", public_dir / "m.json", "--cache-dir", public_dir / "cache", umask=0o022)
    for table in [] if has_tables else tables(public_dir / "cache"):
        table.unlink()
    for folder, _, _ in os.walk(public_dir / "cache"):
        os.chmod(folder, 0o555)
    rows, most = map(int, cli.python(IN_A_READ_ONLY_CACHE, public_dir).stdout.split())
    assert rows == 20_000
    assert most == 0 if has_tables else 0 < most <= 8
