"""Tables that are joined to a folder's files."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import data

import shardfeed

from .layouts import files, read, zipped

ROWS = [{"file_name": "b.png", "text": "bee", "box": [3, 4]}, {"file_name": "sub/a.png", "text": "ay", "box": [1]}]
KAGGLE = files("train_images/007.png", "train_images/0a1.png", "test_images/007.png")
KAGGLE["train.csv"] = b"id_code,label\n0a1,4\n007,2\n"
KAGGLE["sample_submission.csv"] = b"id_code,label\n007,0\n"
KAGGLE_OPTIONS = {"metadata": "train.csv", "path_column": "id_code"}
KAGGLE_ROWS = [
    {"image": "train_images/007.png", "id_code": "007", "label": 2},
    {"image": "train_images/0a1.png", "id_code": "0a1", "label": 4},
]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_hubs_metadata_keeps_its_types(tmp_path, kind):
    rows = [row | {"file_name": row["file_name"].removeprefix("sub/")} for row in ROWS]
    folder = data.write_all(tmp_path / "set", files("a.png", "b.png"))
    if kind == "jsonl":
        data.write(folder / "metadata.jsonl", data.jsonl(rows))
    else:
        pq.write_table(pa.Table.from_pylist(rows), folder / "metadata.parquet")
    got = [(row["image"], row["text"], list(row["box"])) for row in read(folder)]
    assert got == [("a.png", "ay", [1]), ("b.png", "bee", [3, 4])]


def test_a_file_at_the_top_keeps_its_row_when_others_are_in_a_folder(tmp_path):
    folder = data.write_all(tmp_path / "set", files("b.png", "sub/a.png") | {"metadata.jsonl": data.jsonl(ROWS)})
    assert sorted(row["text"] for row in read(folder)) == ["ay", "bee"]


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    table = "\ufefffile_name;text\r\n.\\clips\\a.wav;one\r\nclips/b.wav ;two\r\nclips/b.wav;again\r\n;\r\n"
    folder = data.write_all(tmp_path / "set", files("clips/a.wav", "clips/b.wav") | {"Metadata.CSV": table})
    assert [tuple(row.values()) for row in read(folder)] == [
        ("clips/a.wav", "one"),
        ("clips/b.wav", "two"),
        ("clips/b.wav", "again"),
    ]


def test_a_row_without_a_file_and_a_file_without_a_row_are_reported(cli, tmp_path):
    table = "file_name,n\na.wav,1\ngone.wav,2\n"
    folder = data.write_all(tmp_path / "set", files("a.wav", "extra.wav") | {"metadata.csv": table})
    told = cli("prefetch", folder).stderr
    assert "for `gone.wav`: the source has no such file" in told
    assert "leaving out `extra.wav`: `metadata.csv` has no row for it" in told
    assert read(folder) == [{"audio": "a.wav", "n": 1}]


def test_class_folders_keep_their_rows_labels_and_states(cli, tmp_path):
    folder = data.write_all(tmp_path / "set", files("cat/1.jpg", "cat/2.jpg", "dog/1.jpg"))
    cli("prefetch", folder, "-o", "before.json")
    with shardfeed.Loader(folder, batch_size=1, format="numpy") as loader:
        next(iter(loader))
        state = loader.state_dict()
    data.write(folder / "metadata.csv", "file_name,label\ndog/1.jpg,pug\ncat/1.jpg,manx\n")
    assert "has no row for `cat/2.jpg`, whose columns are null" in cli("prefetch", folder).stderr
    assert [(row["label"], row["metadata_label"]) for row in read(folder)] == [(0, "manx"), (0, None), (1, "pug")]
    with shardfeed.Loader(folder, batch_size=1, format="numpy") as loader:
        loader.load_state_dict(state)
        assert [batch["image"][0] for batch in loader] == [b"bytes of cat/2.jpg", b"bytes of dog/1.jpg"]
    assert read(tmp_path / "before.json", cache_dir=tmp_path / "new") == read(folder, metadata="none")
    assert [row["label"] for row in read(folder, metadata="metadata.csv")] == ["manx", "pug"]


@pytest.mark.parametrize("rows", ["cat/1.jpg,3,x\n", "cat/1.jpg,3,x\ndog/1.jpg,,y\n"])
def test_numbers_with_gaps_do_not_stop_a_class_folder_from_reading(cli, tmp_path, rows):
    folder = data.write_all(
        tmp_path / "set", files("cat/1.jpg", "dog/1.jpg") | {"metadata.csv": f"file_name,age,note\n{rows}"}
    )
    assert "leaving out `age`: numbers of the metadata that some files lack" in cli("prefetch", folder).stderr
    with shardfeed.Loader(folder, batch_size=2) as loader:
        assert list(next(iter(loader))) == ["image", "label", "note"]
    assert [row["age"] for row in read(folder, metadata="metadata.csv", where="age > 0")] == [3]


def test_images_and_masks_are_paired(tmp_path):
    table = "file_name,mask_file_name\nimages/2.jpg,masks/b.png\nimages/1.jpg,masks/a.png\nimages/3.jpg,\n"
    members = files("images/1.jpg", "images/2.jpg", "images/3.jpg", "masks/a.png", "masks/b.png", "masks/unused.png")
    assert read(data.write_all(tmp_path / "set", members | {"metadata.csv": table})) == [
        {"image": "images/1.jpg", "mask": "masks/a.png"},
        {"image": "images/2.jpg", "mask": "masks/b.png"},
        {"image": "images/3.jpg", "mask": None},
    ]


def test_rows_stay_with_their_files_across_blocks(tmp_path):
    members = {f"{kind}/{at:02}.png": bytes([at]) * 200_000 for kind in ("x", "y") for at in range(20)}
    members["metadata.csv"] = "file_name,y_file_name,n\n" + "".join(
        f"x/{at:02}.png,y/{at:02}.png,{at}\n" for at in range(20)
    )
    rows = data.read_rows(data.write_all(tmp_path / "set", members))
    assert [(row["image"][0], row["y"][0], row["n"]) for row in rows] == [(at, at, at) for at in range(20)]


def test_kaggles_ids_have_no_extension(tmp_path, origin):
    folder = data.write_all(tmp_path / "set", KAGGLE)
    origin.put("train.csv", KAGGLE["train.csv"])
    assert read(folder, **KAGGLE_OPTIONS) == KAGGLE_ROWS
    assert read(folder, split="test", **KAGGLE_OPTIONS) == [{"image": "test_images/007.png"}]
    assert read(data.write(tmp_path / "set.zip", zipped(KAGGLE)), **KAGGLE_OPTIONS) == KAGGLE_ROWS
    for table in (folder / "train.csv", f"{origin.url}/train.csv"):
        assert read(folder / "train_images", metadata=table, path_column="id_code") == KAGGLE_ROWS


def test_a_manifest_pins_the_options_and_the_rows(cli, tmp_path):
    folder = data.write_all(tmp_path / "set", KAGGLE)
    variables = {"SHARDFEED_SOURCE": folder, "SHARDFEED_METADATA": "train.csv"}
    cli("prefetch", "--path-column", "id_code", "-o", "manifest.json", env=variables)
    manifest = tmp_path / "manifest.json"
    assert read(manifest, offline=True) == read(manifest, cache_dir=tmp_path / "new", **KAGGLE_OPTIONS) == KAGGLE_ROWS
    with pytest.raises(ValueError, match='path_column is "id" here, and the manifest has "id_code"'):
        read(manifest, path_column="id")
    data.write(folder / "train.csv", "id_code,label\n0a1,4\n007,3\n")
    assert read(folder, **KAGGLE_OPTIONS)[0]["label"] == 3
    assert "not those of the manifest" in cli("prefetch", manifest, "--cache-dir", "third", code=4).stderr


def test_the_bytes_that_a_manifest_pins_do_not_change(cli, tmp_path):
    manifest = cli.prefetch(data.write_all(tmp_path / "set", KAGGLE), "--metadata=train.csv", "--path-column=id_code")
    assert [file["sha256"][:16] for file in manifest["splits"]["train"]["files"]] == [
        "c2b8eaceb5de85d6",
        "e42f2de142af50b6",
    ]


def test_a_signed_url_of_a_table_stays_out_of_the_manifest(cli, tmp_path, origin):
    origin.put("train.csv", KAGGLE["train.csv"])
    table = f"{origin.url}/train.csv?X-Amz-Signature=hush"
    manifest = cli.prefetch(data.write_all(tmp_path / "set", KAGGLE), "--metadata", table, "--path-column=id_code")
    assert manifest["splits"]["train"]["rows"] == 2 and "hush" not in str(manifest)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("file_name\n../secret.png\n", {}, "outside its folder"),
        (f"file_name\n{os.devnull}\n", {}, "outside its folder"),
        ("id\n1\n", {"metadata": "metadata.csv"}, "no column `file_name`, only: id"),
        ("id\n1\n", {"path_column": "id"}, "may be `a/1.png` or `b/1.png`"),
        ("id\n7\n", {"path_column": "id"}, "none of the files that its `id` names, such as `7`"),
        ("id\n1\n", {"metadata": "absent.csv"}, "metadata: cannot open"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(tmp_path, table, options, cause):
    folder = data.write_all(tmp_path / "set", files("a/1.png", "b/1.png") | {"metadata.csv": table})
    with pytest.raises((shardfeed.Error, ValueError), match=cause):
        read(folder, **options)


def test_metadata_is_refused_for_a_table(tmp_path):
    table = data.write(tmp_path / "rows.csv", "a\n1\n")
    with pytest.raises(ValueError, match="metadata is joined to a media folder"):
        read(table, metadata=table)


def test_a_daemon_pins_the_options(cli, tmp_path):
    socket, folder = tmp_path / "socket", data.write_all(tmp_path / "set", KAGGLE)
    cli.start("serve", folder, "--metadata=train.csv", "--path-column=id_code", "--socket", socket)
    cli("wait", "--socket", socket)
    assert read(folder, socket=socket) == read(folder, socket=socket, **KAGGLE_OPTIONS) == KAGGLE_ROWS
    assert read(folder, socket=socket, columns="path") == [{"path": row["image"]} for row in KAGGLE_ROWS]
    with pytest.raises(ValueError, match='metadata is "none" here, and the daemon has "train'):
        read(folder, socket=socket, metadata="none")


def test_captions_are_tokenised_beside_their_images(tmp_path):
    tokenizer = data.write_all(tmp_path / "tokenizer", data.tokenizer_files())
    table = data.jsonl([{"file_name": "b.png", "text": "the cat"}, {"file_name": "a.png", "text": "a dog and a cat"}])
    folder = data.write_all(tmp_path / "set", files("a.png", "b.png") | {"metadata.jsonl": table})
    options = {"tokenizer": tokenizer, "padding": "longest"}
    rows = read(folder, columns="image", **options)
    assert [row["image"] for row in rows] == ["a.png", "b.png"]
    assert [row["input_ids"] for row in rows[::-1]] == [
        row["input_ids"] for row in read(folder / "metadata.jsonl", **options)
    ]
