"""`where` skips the files of Hive's partitions unfetched."""

import json

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pytest

ROWS = [
    {"id": at, "year": 2020 + at % 3, "lang": ["en", "a/b c", None, "7"][at % 4], "score": at % 5} for at in range(60)
]


@pytest.fixture
def table(tmp_path):
    folder = tmp_path / "table"
    options = {"format": "parquet", "partitioning": ["year", "lang"], "partitioning_flavor": "hive"}
    pa.dataset.write_dataset(pa.Table.from_pylist(ROWS), folder, **options)
    return folder


@pytest.mark.parametrize(
    ("where", "files"),
    [
        ("year = 2021", 4),
        ("year >= 2021 AND score > 1", 8),
        ("year = 2021 OR score > 3", 12),
        ("NOT (year = 2021 OR score > 3)", 8),
        ("lang = 'a/b c' AND year % 2 = 0", 2),
        ("lang = '7'", 3),
        ("lang LIKE 'e%'", 3),
        ("year + score > 2023", 12),
    ],
)
def test_only_the_files_that_may_match_are_read(table, cli, ids, where, files):
    rows = pa.Table.from_pylist(ROWS)
    expected = sorted(row[0] for row in duckdb.from_arrow(rows).filter(where).project("id").fetchall())
    assert sorted(ids(table, where=where)) == expected
    assert len(cli.prefetch(table, "--where", where)["splits"]["train"]["files"]) == files


def test_a_skipped_file_is_not_asked_for(origin, cli, ids, tmp_path):
    urls = [origin.put(f"year={year}/rows.jsonl", json.dumps({"id": year}).encode()) for year in (2020, 2021)]
    cli("prefetch", *urls, "--where", "year > 2020", "-o", "m.json")
    assert ids(tmp_path / "m.json", offline=True) == [2021]
    assert origin.requests(path="year=2020") == []


def test_a_manifest_is_narrowed_too(table, cli, ids, tmp_path):
    cli("prefetch", table, "-o", "all.json")
    result = cli("prefetch", "all.json", "--where", "year = 2022", "-o", "some.json")
    assert len(json.loads((tmp_path / "some.json").read_text())["splits"]["train"]["files"]) == 4, result.stderr
    assert sorted(ids(tmp_path / "some.json")) == list(range(2, 60, 3))


def test_where_no_folder_matches_there_is_no_row(table, ids):
    assert ids(table, where="year = 1999") == []


def test_a_column_that_contradicts_its_folder_is_told(write, cli, tmp_path):
    (tmp_path / "t").mkdir()
    write("t/year=2020/a.parquet", [{"id": 0, "year": 2020}])
    write("t/year=2021/a.parquet", [{"id": 1, "year": 2020}])
    told = "its column `year` differs from its folder's name"
    assert told not in cli("prefetch", "t", "--where", "year < 2021").stderr
    assert told in cli("prefetch", "t", "--where", "year < 2022").stderr
