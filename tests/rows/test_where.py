"""`where` keeps rows by a SQL condition, before tokenising, and is pinned."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import data, pictures

import shardfeed

ROWS = [{"id": at, "score": at / 10, "lang": ["en", "de", "fr"][at % 3]} for at in range(12)]
WHERE = "score >= 0.5 AND lang IN ('en', 'de')"
KEPT = [6, 7, 9, 10]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet", "rows.arrow"])
def test_columns_that_are_not_read_decide_too(write, either, name):
    loader = either(write(name, ROWS), columns="id", where=WHERE, batch_size=8)
    assert (loader.num_samples, loader.columns) == (4, ["id", "index"])
    assert [{name: column.tolist() for name, column in batch.items()} for batch in loader] == [
        {"id": KEPT, "index": [0, 1, 2, 3]}
    ]


def test_a_manifest_pins_it(write, cli, ids, make, tmp_path):
    path, manifest = write("rows.csv", ROWS), tmp_path / "m.json"
    assert cli("prefetch", path, "--where", WHERE, "-o", manifest, "--json").json()["splits"]["train"]["rows"] == 4
    assert json.loads(manifest.read_text()).items() >= {"version": 2, "where": WHERE}.items()
    assert ids(manifest, offline=True) == ids(manifest, where=WHERE.replace(" >= ", ">=").replace("AND", "and")) == KEPT
    with pytest.raises(shardfeed.UsageError, match='where is "id < 3" here, and the manifest has "score'):
        make(manifest, where="id < 3")
    with pytest.raises(shardfeed.UsageError, match="fingerprint"):
        make(path, where="id < 4").load_state_dict(make(manifest).state_dict())


def test_a_command_narrows_a_manifest_that_has_none(write, cli, ids, tmp_path):
    cli("prefetch", write("rows.csv", ROWS), "-o", "all.json")
    cli("prefetch", "all.json", "--where", WHERE, "-o", "some.json")
    assert ids(tmp_path / "some.json") == KEPT


def test_a_sidecar_takes_it_from_a_variable(write, cli, ids, make, tmp_path):
    variables = {"SHARDFEED_SOURCE": write("rows.csv", ROWS), "SHARDFEED_WHERE": WHERE}
    cli.start("serve", "--socket", tmp_path / "s", env=variables)
    for repeated in [None, WHERE]:
        assert next(iter(make(socket=tmp_path / "s", where=repeated)))["id"].tolist() == KEPT
    with pytest.raises(shardfeed.UsageError, match=r"where is .* and the daemon has"):
        make(socket=tmp_path / "s", where="id = 1")


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_only_the_rows_kept_need_text(write, cli, tokenizer, name):
    path = write(name, [{"text": text, "ok": ok} for text, ok in [("the row", 1), (None, 0), ("of", 0), ("feed", 1)]])
    assert data.read_rows(path, tokenizer=tokenizer, where="ok = 1") == [{"input_ids": [2, 11]}, {"input_ids": [5]}]
    assert cli.prefetch(path, "--tokenizer", tokenizer, "--where", "text IS NOT NULL")["splits"]["train"]["tokens"] == 7
    with pytest.raises(shardfeed.UnreadableError, match="AND text IS NOT NULL"):
        data.read_rows(path, tokenizer=tokenizer, where="ok = 0")
    split = cli.prefetch(path, "--tokenizer", tokenizer, "--where", "ok = 0", "--on-bad-row", "skip")["splits"]["train"]
    assert (split["rows"], split["skipped_rows"]) == (1, 1)


def test_without_its_nulls_a_column_is_a_tensor(write, make):
    path = write("rows.jsonl", [{"x": 1}, {"x": None}, {"x": 3}])
    assert next(iter(make(path, where="x IS NOT NULL")))["x"].tolist() == [1, 3]


def test_no_row_kept_is_an_empty_epoch_and_a_warning(write, cli, make):
    path = write("rows.parquet", ROWS)
    assert "leaves no row in the split `train`" in cli("prefetch", path, "--where", "id > 99").stderr
    loader = make(path, columns="id", where="id > 99")
    assert (len(loader), list(loader)) == (0, [])


@pytest.mark.parametrize("where", ["id >= 8", "score > 0.75", "NOT (meta.n < 8)", "id BETWEEN 8 AND 20 OR id IS NULL"])
def test_row_groups_that_cannot_match_are_not_decoded(write, ids, where):
    rows = [row | {"meta": {"n": row["id"]}} for row in ROWS]
    path = write("rows.parquet", rows, row_group_size=4)
    content, groups = bytearray(path.read_bytes()), pq.read_metadata(path)
    end = groups.row_group(2).column(0).dictionary_page_offset
    content[4:end] = b"\xff" * (end - 4)
    path.write_bytes(content)
    assert ids(path, where=where) == [8, 9, 10, 11]
    with pytest.raises(shardfeed.UnreadableError):
        ids(path, where="id >= 7")


def test_statistics_hide_no_nan(write, ids):
    rows = pa.table({"id": range(4), "x": [0.1, float("nan"), 0.2, 0.3]})
    assert ids(write("rows.parquet", rows, row_group_size=2), where="x > 5") == [1]


def test_members_of_json_text_maps_and_partitions(write, ids, tmp_path):
    members = {f"{at}.{name}": text for at in range(3) for name, text in [("cls", b"1"), ("json", b'{"w": %d}' % at)]}
    tar = data.write(tmp_path / "a.tar", pictures.tar(members))
    assert [row["__key__"] for row in data.read_rows(tar, where="json.w >= 1")] == ["1", "2"]
    maps = pa.table({"id": [0, 1], "m": pa.array([[("k", 1)], [("j", 1), ("k", 2)]], pa.map_(pa.string(), pa.int8()))})
    assert ids(write("maps.parquet", maps), where="m['k'] = 2") == [1]
    for year in (2023, 2024):
        data.write(tmp_path / f"lake/year={year}/a.jsonl", data.jsonl([{"id": year}]))
    assert ids(tmp_path / "lake", where="year > 2023") == [2024]


@pytest.mark.parametrize("options", [{}, {"columns": None}, {"json_columns": "meta"}])
def test_a_member_beside_values_of_mixed_types(write, ids, options):
    rows = [{"id": at, "meta": {"n": at, "odd": [1, "one"][at % 2]}} for at in range(4)]
    assert ids(write("rows.jsonl", rows), where="meta.n >= 2 AND meta.odd IS NOT NULL", **options) == [2, 3]


def test_a_file_without_the_column_has_nulls(write, ids):
    folder = write("d/0.jsonl", [{"id": 0}]).parent
    write("d/1.jsonl", [{"id": 1, "late": 1}, {"id": 2, "late": 2}])
    assert (ids(folder, where="late = 1"), ids(folder, where="late IS NULL")) == ([1], [0])


def test_codes_are_text_in_a_file_where_all_are_numbers(ids, tmp_path):
    folder = data.write_all(tmp_path / "d", {"0.csv": "id,code\n0,7\n1,8\n", "1.csv": "id,code\n2,007\n3,7\n4,x\n"})
    assert ids(folder, where="code = '7'") == [0, 3]


def test_long_lists_and_chains(write, ids):
    path = write("rows.csv", ROWS)
    assert ids(path, where=f"id IN ({', '.join(map(str, range(9, 100_000)))})") == [9, 10, 11]
    assert ids(path, where=" OR ".join(f"id = {at}" for at in range(10, 1500))) == [10, 11]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("score >= ", r"expected an expression, found the end"),
        ("score > 1 lang", r"`lang` is not expected here\n  score > 1 lang\n {12}\^"),
        ("lang = 'en", "unterminated"),
        ("id = 1; DROP TABLE x", "`;` is not expected"),
        ("id = 1 AND\n  upper(lang) = 'EN'", r"`upper\(lang\)` is not supported\n    upper.*\n    \^\nhint: .*lower"),
        ("id IN (SELECT 1)", "not supported"),
        ("(" * 500 + "id" + ")" * 500, "nested deeper"),
        ("id" + " + 1" * 2000 + " > 0", "nested deeper"),
        ("id" + " + id" * 20_000, "more names and operators than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_sql_is_refused_before_any_request(origin, make, where, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        make(origin.url + "/rows.csv", where=where)
    assert origin.requests() == []


WRONG = [
    ("id > 1 AND scor > 1", r"no column `scor` .*: id, score, lang\n.*\n {13}\^\nhint: did you mean `score`"),
    ('lang = "en"', "no column `en`(.|\n)*single quotes"),
    ("lang > 3", "text cannot be compared with a number"),
    ("score", "this is a number, and not true or false"),
    ("lang + 1 = 2", "arithmetic takes numbers, not text"),
]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize(("where", "message"), [*WRONG, ("id * 9223372036854775807 > 0", "(?i)overflow")])
def test_a_wrong_condition_shows_its_place_and_the_columns(write, make, name, where, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        make(write(name, ROWS), columns="id", where=where)


@pytest.mark.parametrize(("where", "message"), WRONG)
def test_a_manifests_schema_refuses_it_before_any_download(cli, origin, make, tmp_path, where, message):
    origin.put("rows.jsonl", data.jsonl(ROWS))
    cli("prefetch", origin.url + "/rows.jsonl", "-o", "m.json", "--cache-dir", "other")
    origin.clear_log()
    assert "where: " in cli("prefetch", "m.json", "--where", where, code=2).stderr
    with pytest.raises(shardfeed.UsageError, match=message):
        make(tmp_path / "m.json", where=where)
    assert origin.gets() == []


def test_so_do_a_card_and_a_preset(hub, origin, make):
    card = "---\nconfigs:\n- config_name: default\n  data_files: rows.jsonl\ndataset_info:\n  features:\n"
    card += "".join(f"  - name: {name}\n    dtype: string\n" for name in ROWS[0]) + "---\n"
    hub.upload("org/rows", {"README.md": card.encode(), "rows.jsonl": data.jsonl(ROWS)})
    with pytest.raises(shardfeed.UsageError, match=WRONG[0][1]):
        make("hf://datasets/org/rows", where=WRONG[0][0])
    with pytest.raises(shardfeed.UsageError, match="the columns are: image, label"):
        make("fashion-mnist", mirror=origin.url, where="labl = 1")
    assert hub.gets("rows.jsonl") == origin.gets() == []


def test_otherwise_the_first_files_do(origin, make):
    for name, content in data.shards(200, 2).items():
        origin.put(name, content)
    origin.put("part-199.jsonl.gz", data.gz(data.jsonl([{"id": 0, "late": 1}])))
    source = origin.url + "/part-{000..199}.jsonl.gz"
    with pytest.raises(shardfeed.UsageError, match=r"first 8 files(.|\n)*add `late IS NOT NULL`"):
        make(source, where="late = 1")
    assert len(origin.gets()) < 100
    assert make(source, where="late IS NOT NULL AND late = 1").num_samples == 1


def test_an_export_would_ignore_it(write, cli):
    assert "whole files" in cli("prefetch", write("rows.csv", ROWS), "--where", WHERE, "--export", "out", code=2).stderr


def test_several_flags_must_all_hold(write, cli, ids, tmp_path):
    cli("prefetch", write("rows.csv", ROWS), "--where", "id > 5 OR id = 0", "--where", "lang = 'en'", "-o", "m.json")
    assert ids(tmp_path / "m.json") == [0, 6, 9]


def test_only_a_command_narrows_a_manifest(write, cli, either, make, tmp_path):
    cli("prefetch", write("rows.csv", ROWS), "-o", "all.json")
    with pytest.raises(shardfeed.UsageError, match="the manifest has none"):
        either(tmp_path / "all.json", where=WHERE)
    cli.start("serve", "all.json", "--where", WHERE, "--socket", tmp_path / "narrowed")
    for repeated in [None, WHERE]:
        assert make(tmp_path / "all.json", socket=tmp_path / "narrowed", where=repeated).num_samples == len(KEPT)


def test_respacing_keeps_a_state(write, make):
    path = write("rows.csv", ROWS)
    prints = [make(path, where=f"id{s}>={s}3 AND lang != '{t}'").fingerprint for s, t in ["  ", ("", " "), (" ", "")]]
    assert prints[0] == prints[1] != prints[2]


def test_an_empty_date_is_null(ids, tmp_path):
    path = data.write(tmp_path / "days.csv", b"id,day\n0,2024-01-01\n1,\n2,2024-03-01\n")
    assert ids(path, where="day < DATE '2024-02-01'") == [0]


def test_odd_values_beside_a_member_do_no_harm(write, ids):
    texts = ['{"a": 1, "hash": 18446744073709551615}', "not JSON", '{"a": 2}']
    assert ids(write("rows.jsonl", [{"id": at, "m": text} for at, text in enumerate(texts)]), where="m.a = 1") == [0]


def test_a_uuid_meets_its_text(write, ids):
    keys = pa.array([bytes(15) + bytes([at]) for at in range(12)], pa.uuid())
    path = write("rows.parquet", pa.table({"id": range(12), "key": keys}), row_group_size=4)
    assert ids(path, where="key = '00000000-0000-0000-0000-00000000000a'") == [10]


def test_labels_that_a_mix_renumbers_are_refused(make, tmp_path):
    image = pictures.encode(pictures.picture(8, 8, 0), "PNG")
    folders = [
        data.write_all(tmp_path / names[0], {f"{name}/0.png": image for name in names})
        for names in (["cat", "dog"], ["ant", "cat"])
    ]
    with pytest.raises(shardfeed.UsageError, match="other classes in each source"):
        make(shardfeed.Mix(dict.fromkeys(folders, 1)), where="label = 1")
