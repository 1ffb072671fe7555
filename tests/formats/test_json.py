"""JSON as people really write it gives the right values, or an error that names the file, line and cause."""

import bz2
import json
import lzma
import math
from decimal import Decimal

import pyarrow as pa
import pytest
import zstandard
from support.data import gz, jsonl, read_rows

from formats.tables import same

ROWS = [{"id": 1, "text": "café\n数据"}, {"id": 2, "text": 'a "b" ] }'}, {"id": 3, "text": ""}]
LINES = jsonl(ROWS)
EACH = LINES.splitlines(keepends=True)
BOM = b"\xef\xbb\xbf"
# Enough rows for several blocks.
FILLER = b'{"x": 1, "pad": "' + b"p" * 100 + b'"}\n'
MANY = 30_000

SPELLINGS = {
    "bom.jsonl": BOM + LINES,
    "bom-in-each-joined-file.jsonl": b"".join(BOM + line for line in EACH),
    "crlf.jsonl": LINES.replace(b"\n", b"\r\n"),
    "cr.jsonl": LINES.replace(b"\n", b"\r"),
    "blank-lines.jsonl": b"\n" + b" \r\n\n".join(EACH) + b"\n\n",
    "no-final-newline.jsonl": LINES.rstrip(),
    "joined-without-newline.jsonl": EACH[0].rstrip() + EACH[1] + EACH[2],
    "utf-16.jsonl": LINES.decode().encode("utf-16"),
    "utf-16-without-bom.jsonl": LINES.decode().encode("utf-16-be"),
    "members.jsonl.gz": b"".join(map(gz, EACH)),
    "frames.jsonl.zst": b"".join(map(zstandard.compress, EACH)),
    "streams.jsonl.bz2": b"".join(map(bz2.compress, EACH)),
    "streams.jsonl.xz": b"".join(map(lzma.compress, EACH)),
    "gzip-named.json": gz(LINES),
    "plain-named.json.gz": LINES,
    "UPPER.JSONL.GZ": gz(LINES),
    "array.json": json.dumps(ROWS).encode(),
    "indented-array.json": BOM + json.dumps(ROWS, indent=2).encode(),
    "indented-objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_rows(load, name):
    same(load({name: SPELLINGS[name]}), ROWS)


FLOATS = [1.5e-12, 0.1234567890123456, 5e-324, 1.7976931348623157e308, -0.0, 0.0, 1.0]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["2019-04-25T12:57:54+02:00", "2019-04-25", "007", "NA", "null", ""], pa.string()),
        (FLOATS, pa.float64()),
        ([0.0, 1.0], pa.float64()),
        ([math.nan, math.inf, -math.inf, 2.5], pa.float64()),
        ([2**53 + 1, None, -(2**63), 2**63 - 1], pa.int64()),
        ([2**64 - 59, 1], pa.uint64()),
        ([[1, 2], [], None, [None]], pa.list_(pa.int64())),
        ([True, None, False], pa.bool_()),
    ],
)
@pytest.mark.parametrize("write", [jsonl, json.dumps])
def test_no_value_changes(load, values, kind, write):
    rows = [{"x": value} for value in values]
    table = load({"a.json": write(rows)})
    assert table["x"].type == kind
    same(table, rows)


def test_integers_beyond_64_bits_become_exact_decimals(load):
    values = [2**64 - 59, -1, 10**38 - 1]
    assert load({"a.jsonl": jsonl({"x": x} for x in values)})["x"].to_pylist() == [Decimal(x) for x in values]


def test_an_array_of_plain_values_is_one_column(load):
    same(load({"a.json": json.dumps(FLOATS)}), [{"value": value} for value in FLOATS])
    same(load({"a.json": '["a", "b"]'}), [{"text": "a"}, {"text": "b"}])


def test_a_64_mb_line_comes_back_exactly(load):
    texts = ["short", "é\n" + "0123456789abcdef" * (4 << 20), "last"]
    assert load({"a.jsonl.zst": zstandard.compress(jsonl({"text": t} for t in texts))})["text"].to_pylist() == texts


def test_empty_shards_add_no_rows_and_no_nulls(load):
    files = {"a.jsonl": "", "b.jsonl": LINES, "c.jsonl": "\n\n", "d.jsonl.gz": gz(b""), "e.json": "[]"}
    same(load(files), ROWS)


def test_hidden_files_and_markers_are_not_shards(load):
    others = {".a.jsonl": "junk", "._a.jsonl": b"\0\5", "README.md": "# Data", "_SUCCESS": "", ".git/x.json": "junk"}
    same(load({"a.jsonl": LINES, **others}), ROWS)


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ({"x": None}, {"x": "a"}, [{"x": None}, {"x": "a"}]),
        ({"x": []}, {"x": ["a"]}, [{"x": []}, {"x": ["a"]}]),
        ({"x": 1}, {"x": 1.5}, [{"x": 1.0}, {"x": 1.5}]),
        ({"x": [1]}, {"x": [1.5, 2]}, [{"x": [1.0]}, {"x": [1.5, 2.0]}]),
        ({"x": 1}, {"x": 2**64 - 59}, [{"x": 1}, {"x": 2**64 - 59}]),
        ({"x": 1}, {"x": 2, "late": "a"}, [{"x": 1, "late": None}, {"x": 2, "late": "a"}]),
        ({"x": {}}, {"x": {"a": 1}}, [{"x": {"a": None}}, {"x": {"a": 1}}]),
        (
            {"x": [{"a": 1}]},
            {"x": [{"b": {"c": "d"}, "a": 2}]},
            [{"x": [{"a": 1, "b": None}]}, {"x": [{"a": 2, "b": {"c": "d"}}]}],
        ),
    ],
)
def test_shards_share_one_schema_in_either_order(load, first, second, merged):
    def canonical(rows):
        return json.dumps(rows, sort_keys=True)

    for order in (slice(None), slice(None, None, -1)):
        a, b = [jsonl([row]) for row in (first, second)[order]]
        assert canonical(load({"a.jsonl": a, "b.jsonl": b}).to_pylist()) == canonical(merged[order])
        assert canonical(load({"a.jsonl": a + b}).to_pylist()) == canonical(merged[order])


def test_the_last_row_of_a_long_shard_widens_the_first(load):
    table = load({"a.jsonl": FILLER * MANY + b'{"x": 0.5, "late": {"a": [1]}}'}, shuffle=True, index=True)
    rows = table.sort_by("index").select(["x", "late"]).take([0, MANY])
    same(rows, [{"x": 1.0, "late": None}, {"x": 0.5, "late": {"a": [1]}}])


@pytest.mark.parametrize(
    ("files", "parts"),
    [
        ({"a.jsonl": '{"x": 1}\n{"x": "b"}'}, ["`x`", "int64 in `a.jsonl` line 1", "string in `a.jsonl` line 2"]),
        ({"a.jsonl": FILLER * MANY + b'{"x": true, "pad": ""}'}, ["line 1 ", f"bool in `a.jsonl` line {MANY + 1}"]),
        (
            {"a.jsonl": '{"m": [{"x": 1}]}', "b.jsonl": '\n\n{"m": [{"x": []}]}'},
            ["`m[].x`", "`a.jsonl` line 1", "`b.jsonl` line 3"],
        ),
        ({"a.jsonl": jsonl([{"x": 1}, {"x": 2**53 + 1}, {"x": 0.5}])}, ["too large for a float", "line 2", "line 3"]),
        ({"a.jsonl": '{"x": 0.5}', "b.jsonl": jsonl([{"x": 2**53 + 1}])}, ["too large for a float in `b.jsonl`"]),
    ],
)
def test_a_clash_names_both_places_and_its_values_come_as_written(cli, folder, files, parts):
    source = folder(files)
    written = [json.loads(line) for name in files for line in (source / name).read_text().splitlines() if line]
    assert json.dumps(read_rows(source)) == json.dumps(written)
    message = cli("prefetch", source).stderr
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize(
    "other",
    ['"\\ud800"', "1e999", "9" * 60, "[" * 300 + "]" * 300],
    ids=["surrogate", "huge-float", "huge-integer", "deep"],
)
def test_a_column_that_was_not_asked_for_never_fails(load, refusal, other):
    files = {"a.jsonl": f'{{"x": 1.5e-12, "other": 1}}\n{{"x": 2.5, "other": {other}}}\n'}
    same(load(files, columns=["x"]), [{"x": 1.5e-12}, {"x": 2.5}])
    assert "`a.jsonl` line 2" in refusal(files)


def test_a_repeated_key_fails_only_who_asks_for_its_column(load, refusal):
    files = {"a.jsonl": '{"x": 1, "other": {"a": 1, "a": 2}}'}
    same(load(files, columns=["x"]), [{"x": 1}])
    assert "`a.jsonl` line 1" in refusal(files)


BAD_ROWS = {
    b'{"id": 9, "text": "cut': "cut short",
    b'{"id": 9, "text": "\\ud83d"}': "lone surrogate",
    b'{"id": 9, "text": "\\ude00 a"}': "lone surrogate",
    b'{"id": 9, "text": "caf\xe9"}': "UTF-8",
    b'{"id": "wrong type", "new": 1, oops}': "invalid JSON",
    b'{"id": 9} trailing': "trailing",
    b'{"id": 9, "id": 10}': "twice",
    b"[1, 2]": "must be a JSON object",
    b"\0\0\0\0": "must be a JSON object",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_refused_by_file_line_and_cause(refusal, row):
    message = refusal({"a.jsonl.gz": gz(FILLER * MANY + b"\n" + row)})
    assert f"`a.jsonl.gz` line {MANY + 2}:" in message and BAD_ROWS[row] in message
    assert "--on-bad-row skip" in message


def test_skipped_rows_leave_no_trace_and_are_counted(cli, folder, load):
    files = {"a.jsonl": b"\n".join([EACH[0], *BAD_ROWS, *EACH[1:]])}
    same(load(files, on_bad_row="skip"), ROWS)
    split = cli.prefetch(folder(files), "--on-bad-row", "skip")["splits"]["train"]
    assert (split["rows"], split["skipped_rows"], split["files"][0]["skipped_rows"]) == (3, *[len(BAD_ROWS)] * 2)


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
DAMAGED = {
    "cut-member.jsonl.gz": (gz(LINES) * 2 + gz(LINES)[:-12], "cut short"),
    "cut-trailer.jsonl.gz": (gz(LINES)[:-2], "cut short"),
    "wrong-checksum.jsonl.gz": (gz(LINES)[:-8] + bytes(4) + gz(LINES)[-4:], "gzip"),
    "cut.jsonl.zst": (zstandard.compress(LINES)[:-2], "cut short"),
    "cut-array.json": (json.dumps(ROWS)[:-1], "cut short"),
    "two-arrays.json": ("[1, 2]\n[3, 4]\n", "line 2"),
    "pointer.json.gz": (POINTER, "Git LFS pointer"),
    "pointer.parquet": (POINTER, "Git LFS pointer"),
    "pointer.txt": (POINTER, "Git LFS pointer"),
    "login.csv": ("\n<!DOCTYPE html>\n<html>", "HTML page"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_refused_by_name_even_when_skipping_rows(cli, folder, name):
    content, cause = DAMAGED[name]
    result = cli("prefetch", folder({name: content}), "--on-bad-row", "skip", code=6)
    assert f"`{name}`" in result.stderr and cause in result.stderr


def test_file_format_overrides_the_name_and_the_content(load):
    assert load({"a.jsonl": LINES}, file_format="text")["text"].to_pylist() == LINES.decode().splitlines()
    same(load({"a.txt": LINES}, file_format="json"), ROWS)
