"""Past a stated limit a file is refused in bounded memory, and within them memory does not grow with the shard."""

import struct

import pytest
import zstandard
from support import MIB
from support.command import SHARDFEED
from support.data import documents, idx, jsonl, read_rows

# A child's peak includes that of the process it was forked from, so a small one starts it.
MEASURE = """
import os, resource, subprocess, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
code = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(code)
"""


@pytest.fixture
def prefetch(cli, folder):
    """Returns the messages and the peak memory."""

    def prefetch(files, *options, code):
        result = cli.python(MEASURE, SHARDFEED, "prefetch", folder(files), *options, code=code)
        return result.stderr, int(result.stdout)

    return prefetch


def repeated(start, piece, mebibytes):
    return zstandard.compress(start) + zstandard.compress(piece * (MIB // len(piece))) * mebibytes


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", b'{}\n{"text": "'), ("a.json", b'[\n"'), ("a.csv", b'a,b\n1,"'), ("a.txt", b"a\n")]
)
def test_an_endless_row_is_refused(prefetch, name, start):
    message, peak = prefetch({name: repeated(start, b"a", 4096)}, code=6)
    assert f"`{name}` line 2" in message and "256 MiB" in message
    assert peak < 400 * MIB


def test_a_decompression_bomb_is_refused(prefetch):
    message, peak = prefetch({"a.jsonl": repeated(b"{}\n", b" " * 4095 + b"\n", 50_000)}, code=6)
    assert "`a.jsonl` expands past the limit" in message
    assert peak < 100 * MIB


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_deep_nesting_is_refused(prefetch, opening):
    message, _ = prefetch({"a.jsonl": '{"a":' + opening * 1_000_000}, code=6)
    assert "`a.jsonl` line 1" in message and "limit of 48" in message


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_nesting_up_to_the_limit_reads_back(load, name):
    value = 1
    for _ in range(48):
        value = [value, None] if name == "a.json" else {"a": value}
    assert load({name: jsonl([{"x": value}])})["x"].to_pylist() == [value]


def test_a_key_for_each_row_is_refused_in_bounded_memory(prefetch):
    message, peak = prefetch({"a.jsonl": jsonl({f"k{row}": row} for row in range(200_000))}, code=6)
    assert "too many distinct keys" in message
    assert peak < 400 * MIB


def test_a_member_that_is_used_as_a_map_comes_as_written(cli, folder, load):
    files = {"a.jsonl": jsonl({"id": row, "counts": {f"k{row}": 1}} for row in range(50_000))}
    assert cli.prefetch(folder(files))["splits"]["train"]["rows"] == 50_000
    assert len(load(files, columns=["id"])) == 50_000
    assert read_rows(folder(files))[-1] == {"id": 49_999, "counts": {"k49999": 1}}


def test_an_idx_header_cannot_claim_memory(prefetch):
    for shape, cause in [((2**32 - 1, 28, 28), "holds fewer"), ((1, 2**32 - 1, 2**32 - 1), "limit")]:
        message, peak = prefetch({"a-idx3-ubyte": struct.pack(">4I", 0x803, *shape) + bytes(5000)}, code=6)
        assert cause in message and peak < 100 * MIB


def test_labels_must_match_their_images(refusal):
    message = refusal({"a-images-idx3-ubyte": idx([[[1]], [[2]]]), "a-labels-idx1-ubyte": idx([1, 2, 3])})
    assert "a-labels-idx1-ubyte" in message and "a-images-idx3-ubyte" in message


@pytest.mark.parametrize(("name", "header"), [("a.jsonl", b""), ("a.csv", b"id,text\n")])
def test_memory_does_not_grow_with_the_shard(prefetch, name, header):
    rows = documents(100, words=400)
    piece = "".join(f"{row['id']},{row['text']}\n" for row in rows).encode() if header else jsonl(rows)
    (_, small), (_, large) = [prefetch({name: repeated(header, piece, size)}, code=0) for size in (30, 300)]
    assert large < small + 20 * MIB


@pytest.mark.parametrize(("name", "start"), [("a.jsonl", b'{"n": 1}\n{"text": "'), ("a.txt", b"a\n")])
def test_an_overlong_row_can_be_skipped(cli, folder, name, start):
    content = repeated(start, b"a", 300) + zstandard.compress(b'"}\n{"n": 2}\n')
    split = cli.prefetch(folder({name: content}), "--on-bad-row", "skip")["splits"]["train"]
    assert (split["rows"], split["skipped_rows"]) == (2, 1)


def test_a_row_of_very_many_numbers_is_refused_in_bounded_memory(prefetch):
    message, peak = prefetch({"a.jsonl": repeated(b'{"n": [', b"1,", 200) + zstandard.compress(b"1]}\n")}, code=6)
    assert "`a.jsonl` line 1" in message and "limit" in message
    assert peak < 1200 * MIB


def test_empty_lines_cannot_make_a_huge_table(prefetch):
    message, _ = prefetch({"a.txt": repeated(b"a", b"\n", 1000)}, code=6)
    assert "`a.txt` expands past the limit" in message
