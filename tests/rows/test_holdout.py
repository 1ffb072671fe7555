"""`holdout` carves splits out of train by a hash of each row."""

import pyarrow as pa
import pytest
from support import data, pictures

import shardfeed

ROWS = [{"id": at, "user": f"u{at % 50}", "score": at % 7 / 2, "ok": at % 2 == 0} for at in range(1000)]
FIFTH = {"holdout": {"validation": 0.2}}


@pytest.fixture
def held(ids):
    return lambda source, **options: ids(source, split="validation", **FIFTH | options)


def test_the_splits_share_out_the_rows(write, ids, socket):
    options = {"holdout": {"validation": 0.2, "test": 0.1}, "socket": socket}
    path = write("rows.csv", ROWS)
    train, validation, test = (ids(path, split=name, **options) for name in ("train", "validation", "test"))
    assert sorted(train + validation + test) == list(range(1000))
    assert 160 < len(validation) < 240
    assert 70 < len(test) < 130


def test_the_hash_never_changes(write, held):
    rows = [row | {"meta": {"tags": ["a", row["id"]]}} if row["id"] % 2 else row for row in ROWS[:60]]
    assert held(write("rows.jsonl", rows)) == [10, 15, 24, 26, 29, 30, 43, 48]
    assert held(write("rows.jsonl", rows), holdout_key="user") == [0, 5, 19, 22, 23, 24, 26, 28, 50, 55]


def test_only_the_values_count(write, held, tokenizer):
    expected = held(write("rows.jsonl", ROWS))
    respelled = [{"none": None, **dict(reversed(row.items())), "id": float(row["id"])} for row in ROWS]
    others = [write(name, ROWS) for name in ("rows.csv", "rows.parquet", "rows.arrow")]
    for path in [*others, write("respelled.jsonl", respelled)]:
        assert held(path) == held(path, columns=None) == expected, path
        assert held(path, tokenizer=tokenizer, text_column="user") == expected, path


def test_values_of_mixed_types_count_whether_they_are_read_or_not(write, held):
    path = write("rows.jsonl", [{"id": at, "odd": {"v": [at, str(at), [at]][at % 3]}} for at in range(200)])
    alike = write("alike.jsonl", [{"id": at, "odd": {"v": at}} for at in range(200)])
    assert held(path) == held(path, columns=None) == held(path, json_columns="odd")
    assert [id for id in held(path) if id % 3 == 0] == [id for id in held(alike) if id % 3 == 0]


def test_more_files_move_no_row_and_duplicates_stay_together(write, held):
    folder = write("d/0.jsonl", ROWS[:500]).parent
    before = held(folder)
    write("d/1.jsonl", ROWS)
    assert held(folder)[: 2 * len(before)] == before * 2


def test_a_key_keeps_groups_together(write, held):
    kept = held(write("rows.parquet", ROWS), holdout_key="user")
    users = {id % 50 for id in kept}
    assert 3 < len(users) < 20
    assert kept == [id for id in range(1000) if id % 50 in users]


def test_media_go_by_their_bytes(tmp_path):
    images = [pictures.encode(pictures.picture(8, 8, seed)) for seed in range(30)]
    files = {f"{name}/{name}{at}.jpg": image for name in ("cat", "dog") for at, image in enumerate(images)}
    folder = data.write_all(tmp_path / "pets", files)
    tar = data.write(tmp_path / "a.tar", pictures.tar({f"{at}.jpg": image for at, image in enumerate(images)}))
    from_tar = [row["jpg"] for row in data.read_rows(tar, split="validation", **FIFTH)]
    assert 0 < len(from_tar) < 15
    assert sorted(row["image"] for row in data.read_rows(folder, split="validation", **FIFTH)) == sorted(from_tar * 2)


def test_where_and_a_slice_come_after_it(write, held, ids):
    path = write("rows.csv", ROWS)
    expected = [id for id in held(path) if id % 2 == 0][5:20]
    assert ids(path, split="validation[5:20]", where="ok", indices=[3, 0], **FIFTH) == [expected[3], expected[0]]


def test_a_manifest_holds_all_splits_from_one_download(origin, cli, ids, held, write, tmp_path):
    expected = held(write("rows.jsonl", ROWS))
    origin.put("rows.jsonl", data.jsonl(ROWS))
    cli("prefetch", origin.url + "/rows.jsonl", "--holdout", "validation=20%", "--splits", "validation", "-o", "m.json")
    assert len(origin.gets()) == 1
    cli("verify", "m.json")
    assert cli.prefetch("m.json", "--splits", "train")["splits"]["train"]["rows"] == 1000 - len(expected)
    assert ids(tmp_path / "m.json", split="validation", offline=True) == held(tmp_path / "m.json") == expected
    with pytest.raises(shardfeed.UsageError, match=r"holdout is .*0\.1.* the manifest has .*0\.2"):
        held(tmp_path / "m.json", holdout={"validation": 0.1})


def test_a_sidecar_serves_all_splits(write, cli, make, tmp_path):
    cli.start("serve", write("rows.csv", ROWS), "--holdout", "validation=0.2", "--socket", tmp_path / "s")
    assert sum(make(split=name, socket=tmp_path / "s").num_samples for name in ("train", "validation")) == 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": {"test": 0.1}}, "exists already: `test`"),
        ({"holdout": {"train": 0.1}}, "keeps the rest"),
        ({"holdout": {"a": 0.5, "b": 0.5}}, "add up to less than 1"),
        ({"holdout": {"a": 100}}, "add up to less than 1"),
        ({"holdout": 0.1}, "give a split and its share"),
        ({"holdout_key": "user"}, "needs a holdout"),
        ({"holdout_key": "usr", **FIFTH}, "holdout_key: there is no column `usr`.*id, user"),
    ],
)
def test_refusals(write, make, options, message):
    write("d/test.csv", ROWS)
    with pytest.raises(shardfeed.UsageError, match=message):
        make(write("d/train.csv", ROWS).parent, **options)


def test_float32_and_times_fall_alike_in_csv_and_parquet(write, ids):
    times = pa.array([at * 10**9 for at in range(80)], pa.timestamp("us"))
    table = pa.table({"id": range(80), "x": pa.array([at / 10 for at in range(80)], pa.float32()), "t": times})
    held = [ids(write(name, table), split="v", holdout={"v": 0.4}) for name in ("a.csv", "a.parquet")]
    assert held[0] == held[1]
    assert 15 < len(held[0]) < 50


def test_a_huge_number_among_texts_is_hashed(write, ids):
    path = write("a.jsonl", [{"id": at, "answer": 10**20 + at if at % 2 else "x"} for at in range(40)])
    sides = [ids(path, split=split, holdout={"v": 0.4}) for split in ("train", "v")]
    assert sorted(sides[0] + sides[1]) == list(range(40))
