"""Guesses about a file are told, and an option settles each."""

import csv
import io
import json

import pytest
from support.data import jsonl, read_rows, sha256, write

import shardfeed
from formats.tables import same

ROWS = [{"name": "Ada", "age": 36}, {"name": "Bo", "age": 7}, {"name": "Cy", "age": 51}]
BODY = "Ada,36\nBo,7\nCy,51\n"


@pytest.mark.parametrize(
    ("text", "told", "options"),
    [
        (f"name,age\n{BODY}".replace(",", ";"), "--delimiter settles", {"delimiter": ";"}),
        (f"Staff list\n\nname,age\n{BODY}", "line 3 is taken for the header", {"skip_lines": 2}),
        (f"# by, Ops, 2024\n# unit, years\nname,age\n{BODY}", "line 3 is taken for the header", {"skip_lines": 2}),
        (f"Source,Census\n\nname,age\n{BODY}", "line 3 is taken for the header", {"skip_lines": 2}),
    ],
)
def test_a_guess_is_told_once_until_an_option_settles_it(cli, folder, text, told, options):
    data = folder({"a.csv": text, "b.csv": text + "\n"})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert read_rows(data) == read_rows(data, **options) == ROWS * 2
    assert cli("prefetch", data).stderr.count(told) == 1
    assert told in cli.decisions(data)
    assert "warning" not in cli("prefetch", data, *flags).stderr


def test_a_file_with_no_header(cli, folder):
    data = folder({"a.csv": BODY})
    assert "--column-names" in cli("prefetch", data).stderr
    assert read_rows(data, column_names=["name", "age"]) == ROWS


def test_one_column_that_holds_bars_stays_whole(load):
    genres = ["Action|Comedy", "Drama|War", "Action|War", "Crime|Drama"]
    same(load({"a.csv": "\n".join(["genres", *genres])}), [{"genres": text} for text in genres])


@pytest.mark.parametrize("plain_rows", [0, 100_000])
@pytest.mark.parametrize("texts", [['"Stop', "he said", 'now"'], ['"Yes," she said', "ok"], ['"never closed', "x"]])
def test_stray_quotes_in_a_tsv_never_join_rows(load, plain_rows, texts):
    rows = [{"id": at, "text": text} for at, text in enumerate(["plain words"] * plain_rows + texts)]
    assert load({"a.tsv": "id\ttext\n" + "".join(f"{row['id']}\t{row['text']}\n" for row in rows)}).to_pylist() == rows


def test_a_tsv_that_a_writer_quoted_loses_its_quotes_unless_told(load):
    rows, text = [{"id": 1, "text": 'a "b"\tc\nd'}, {"id": 2, "text": "e"}], io.StringIO()
    csv.writer(text, "excel-tab").writerows([["id", "text"], *(row.values() for row in rows)])
    same(load({"a.tsv": text.getvalue()}), rows)
    same(load({"a.tsv": 'id\ttext\n1\t"a"\n'}, quoting="none"), [{"id": 1, "text": '"a"'}])


@pytest.mark.parametrize(("encoding", "word"), [("windows-1250", "Łódź"), ("shift_jis", "数据"), ("koi8-r", "Мир")])
@pytest.mark.parametrize(("name", "form"), [("a.txt", "{}\n"), ("a.csv", "text,n\n{},1\n")])
def test_text_that_is_not_utf_8_is_warned_of_until_its_encoding_is_given(cli, folder, encoding, word, name, form):
    data = folder({name: form.format(word).encode(encoding, "ignore")})
    assert "--encoding" in cli("prefetch", data, code=None).stderr
    assert read_rows(data, encoding=encoding)[0]["text"] == word.encode(encoding, "ignore").decode(encoding)


CALLS = [
    {"call": {"name": "weather", "arguments": {"town": "Oslo", "days": 3}}},
    {"call": {"arguments": {"y": 1.0, "x": 1}, "name": "add"}},
    {"call": None},
    {"call": {"name": "add", "arguments": {"x": 1.5, "big": 2**70}}},
]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_columns_come_as_written(folder, load, name):
    files = {name: jsonl(CALLS) if name == "a.jsonl" else json.dumps(CALLS, indent=1)}
    assert json.dumps(read_rows(folder(files), json_columns=["call"])) == json.dumps(CALLS)
    assert load(files, json_columns="call").schema.field("call").type.extension_name == "arrow.json"


@pytest.mark.parametrize("shards", [1, 2])
def test_a_column_that_no_type_holds_comes_as_written(folder, shards):
    rows = [{"messages": [{"content": "hi"}]}, {"messages": [{"content": [{"type": "text", "text": "hi"}]}]}]
    files = {f"{at}.jsonl": jsonl(rows[at::shards]) for at in range(shards)}
    assert json.dumps(read_rows(folder(files))) == json.dumps(rows)


def test_objects_whose_keys_differ_widely_suggest_json_columns(cli, folder):
    data = folder({"a.jsonl": jsonl({"arguments": {f"key{at}": at}} for at in range(40))})
    assert "--json-columns" in cli("prefetch", data).stderr


def test_field_names_the_rows_of_an_object(load, refusal):
    text = '{"version": 2, "data": [{"n": 1},\n{"n": 2},\n{"n": 3}]}\n'
    same(load({"a.json": text}, field="data"), [{"n": 1}, {"n": 2}, {"n": 3}])
    assert load({"a.json": text}) == load({"a.json": json.dumps(json.loads(text))})
    assert "`rows`" in refusal({"a.json": text}, field="rows")


def test_options_are_pinned_and_another_is_refused_by_name(cli, folder, tmp_path):
    data = folder({"a.csv": BODY.replace(",", " ")})
    cli("prefetch", data, "--delimiter", "space", "--column-names", "name,age", "-o", "m.json")
    manifest = tmp_path / "m.json"
    assert json.loads(manifest.read_text())["version"] == 2
    assert read_rows(manifest) == read_rows(manifest, delimiter=" ") == ROWS
    with pytest.raises(shardfeed.UsageError, match='delimiter is "," here'):
        read_rows(manifest, delimiter=",")


def test_download_only_skips_bad_rows_if_told(cli, origin):
    url = origin.put("a.jsonl", '{"n": 1}\n{broken\n{"n": 2}\n')
    cli("prefetch", url, "--download-only", "--retries", 0, code=6)
    cli("prefetch", url, "--download-only", "--on-bad-row", "skip")


def test_a_manifest_of_release_1_keeps_its_rows_and_its_table_serves_nobody_else(folder, tmp_path):
    text = "genres\nAction|Comedy\nDrama|War\nAction|War\n"
    data = folder({"a.csv": text})
    file = {"name": "a.csv", "size": len(text), "sha256": sha256(text.encode())}
    old = {"kind": "shardfeed-manifest", "version": 1, "source": str(data), "splits": {"train": {"files": [file]}}}
    schema = [{"name": name, "type": "string"} for name in ("Action", "Comedy")]
    file["rows"], old["splits"]["train"]["rows"], old["splits"]["train"]["schema"] = 2, 2, schema
    manifest = write(tmp_path / "old.json", json.dumps(old))
    for _ in range(2):
        assert read_rows(manifest) == [{"Action": "Drama", "Comedy": "War"}, {"Action": "Action", "Comedy": "War"}]
        assert read_rows(data) == [{"genres": line} for line in text.split()[1:]]
    with shardfeed.Loader(manifest, batch_size=1) as then, shardfeed.Loader(data, batch_size=1) as now:
        assert then.fingerprint != now.fingerprint
