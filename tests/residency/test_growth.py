"""Many files, sources and columns, within 1,024 open files."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
from support import cache
from support.data import jsonl, read_rows, write, write_all

READ = """
import json, os, resource, sys, shardfeed
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
source, options = map(json.loads, sys.argv[1:])
source = shardfeed.Mix(source) if isinstance(source, dict) else source
with shardfeed.Loader(source, batch_size=100, shuffle=True, format="numpy", **options) as loader:
    seen = sorted(number for batch in loader for number in batch["n"].tolist())
    maps = sum("tables-v1" in line or "memfd:shardfeed" in line for line in open("/proc/self/maps"))
    print(json.dumps({"seen": seen, "maps": maps, "files": len(os.listdir("/proc/self/fd"))}))
"""


def one_row_files(folder, count):
    return write_all(folder, {f"{n:04}.jsonl": jsonl([{"n": n}]) for n in range(count)})


def read(cli, source, **options):
    return cli.python(READ, json.dumps(source), json.dumps(options)).json()


@pytest.mark.parametrize("options", [{}, {"table_dir": "memory"}, {"cache_limit": "1GB"}], ids=str)
def test_a_table_takes_one_mapping_and_no_open_file(cli, tmp_path, options):
    found = read(cli, str(one_row_files(tmp_path / "d", 1500)), **options)
    assert found["seen"] == list(range(1500))
    assert found["maps"] == 1500
    assert found["files"] < 100


@pytest.mark.parametrize("daemon", [False, True])
def test_a_mix_of_400_sources_has_one_engine(cli, tmp_path, daemon):
    mix = {str(path): 1 for path in sorted(one_row_files(tmp_path / "d", 400).iterdir())}
    if daemon:
        cli.start("serve", "--socket", tmp_path / "s", wrap=["prlimit", "--nofile=1024:1024"])
    found = read(cli, mix, **({"socket": str(tmp_path / "s")} if daemon else {}))
    assert found["seen"] == list(range(400))
    assert found["files"] < 100


WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table, "arrow": pyarrow.feather.write_feather}


@pytest.mark.parametrize("suffix", WRITERS)
def test_ten_thousand_columns_take_little_more_room_than_their_values(cli, tmp_path, cache_dir, suffix):
    wide = pa.table(dict.fromkeys(["n", *(f"c{at}" for at in range(9999))], np.arange(400)))
    WRITERS[suffix](wide, tmp_path / f"wide.{suffix}")
    assert read(cli, str(tmp_path / f"wide.{suffix}"))["seen"] == list(range(400))
    [table] = cache.tables(cache_dir)
    assert table.stat().st_size < 1.3 * wide.nbytes


def test_a_wide_file_of_two_encodings_has_the_same_rows_with_a_manifest_and_without(cli, tmp_path):
    def line(n, word):
        return b"%d,%s" % (n, word) + b",0" * 3998 + b"\n"

    words = {5: "café".encode("windows-1252"), 200: "café".encode(), 300: "thé".encode("windows-1252")}
    header = ",".join(["n", "word", *(f"c{at}" for at in range(3998))]).encode() + b"\n"
    source = write(tmp_path / "wide.csv", header + b"".join(line(n, words.get(n, b"tea")) for n in range(400)))
    cli("prefetch", source, "--on-bad-row", "skip", "--columns", "n", "--columns", "word", "-o", "m.json")
    wanted = [{"n": n, "word": {5: "café", 300: "thé"}.get(n, "tea")} for n in range(400) if n != 200]
    assert read_rows(tmp_path / "m.json") == read_rows(tmp_path / "m.json", cache_dir=tmp_path / "cold") == wanted
