"""One listing for every place that a media folder can be."""

import json
import shutil

import pytest
from support import MIB, cache, data
from support.cloud import Cloud, error

import shardfeed

from .layouts import files, read, tar, zipped

SOUNDS = files("train/yes/b.wav", "train/no/a.FLAC", "train/yes/a.mp3", "val/yes/c.wav")
SOUNDS["README.md"] = b"Some words."
SOUNDS["train/metadata.csv"] = b"file_name,text\nyes/a.mp3,one\nno/a.FLAC,two\nyes/b.wav,three\n"
SOUNDS["val/metadata.csv"] = b"file_name,text\nyes/c.wav,four\n"
TRAIN = [
    {"audio": "train/no/a.FLAC", "label": 0, "text": "two"},
    {"audio": "train/yes/a.mp3", "label": 1, "text": "one"},
    {"audio": "train/yes/b.wav", "label": 1, "text": "three"},
]
VALIDATION = [{"audio": "val/yes/c.wav", "label": 1, "text": "four"}]
PLACES = [
    "disk",
    "glob",
    "zip",
    "tar",
    "tar at a URL",
    "zip at a URL",
    "bucket",
    "tar in a bucket",
    "Hub",
    "zips on the Hub",
]


@pytest.fixture
def cloud(monkeypatch):
    with Cloud() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        yield server


@pytest.fixture
def put(request, tmp_path):
    def put(place, members):
        name, archive = ("set.zip", zipped(members)) if "zip" in place else ("set.tar.gz", tar(members))
        if place in ("disk", "glob"):
            return f"{data.write_all(tmp_path / 'set', members)}{'/**' * (place == 'glob')}"
        if place == "tar":
            return data.write(tmp_path / "set.tar", tar(members, "w"))
        if place == "zip":
            return data.write(tmp_path / name, archive)
        if "URL" in place:
            origin = request.getfixturevalue("origin")
            origin.put(name, archive)
            return f"{origin.url}/{name}"
        if "bucket" in place:
            objects = {name: archive} if "tar" in place else {f"set/{key}": value for key, value in members.items()}
            request.getfixturevalue("cloud").objects |= objects
            return f"s3://bucket/{name if 'tar' in place else 'set'}"
        if "zip" in place:
            below = {
                top: {key.removeprefix(top): members[key] for key in members if key.startswith(top)}
                for top in ("train/", "val/")
            }
            members = {f"data/{top[:-1]}.zip": zipped(own) for top, own in below.items()}
        request.getfixturevalue("hub").upload("org/set", members)
        return "hf://datasets/org/set"

    return put


@pytest.mark.parametrize("place", PLACES)
def test_every_place_gives_the_same_rows_and_a_manifest_gives_them_again(cli, put, tmp_path, place):
    source = put(place, SOUNDS)
    assert read(source) == TRAIN
    assert read(source, split="validation", splits="validation") == VALIDATION
    cli("prefetch", source, "-o", "manifest.json")
    manifest = tmp_path / "manifest.json"
    assert json.loads(manifest.read_text())["version"] == 2
    cli("verify", manifest)
    assert read(manifest, offline=True) == read(source, offline=True) == TRAIN
    assert read(manifest, cache_dir=tmp_path / "another node") == TRAIN
    paths = [row["path"].removeprefix("data/") for row in read(manifest, columns=["path"], offline=True)]
    assert paths == [row["audio"] for row in TRAIN]


def test_a_bucket_is_asked_once_for_each_file_and_then_not_at_all(cli, put, cloud, tmp_path):
    source = put("bucket", files(*(f"{kind}/{at}.jpg" for kind in "ab" for at in range(20))))
    cli("prefetch", source, "-o", "manifest.json")
    assert sorted(request.key for request in cloud.reads()) == sorted(cloud.objects)
    cloud.requests.clear()
    assert len(read(source)) == len(read(tmp_path / "manifest.json")) == 40
    assert not cloud.requests


def test_an_object_is_fetched_again_after_a_fault_and_refused_if_it_changed(cli, put, cloud):
    source = put("bucket", files("a/1.jpg", "b/1.jpg"))
    damaged = (200, {"ETag": f'"{cloud.etag("set/a/1.jpg")}"'}, b"bytes of a/2.jpg")
    faults = [error(500, "InternalError"), damaged]
    cloud.gate = lambda request: faults.pop() if faults and request.key == "set/a/1.jpg" else None
    assert [row["image"] for row in read(source)] == ["a/1.jpg", "b/1.jpg"] and not faults

    cloud.gate = lambda request: cloud.objects.update({"set/b/1.jpg": b"new"}) if request.key == "set/b/1.jpg" else None
    assert "`b/1.jpg` has changed since it was listed" in cli("prefetch", source, "--cache-dir", "new", code=4).stderr


def test_a_card_names_the_splits(put):
    splits = "".join(f"  - split: {split}\n    path: {top}/**\n" for split, top in [("train", "a"), ("extra", "b")])
    card = f"---\nconfigs:\n- config_name: default\n  data_files:\n{splits}---\n"
    source = put("Hub", files("a/cat/1.png", "a/dog/1.png", "b/dog/2.png") | {"README.md": card.encode()})
    assert read(source, split="extra", splits="extra") == [{"image": "b/dog/2.png", "label": 1}]


@pytest.mark.parametrize("place", ["Hub", "bucket"])
def test_pictures_beside_a_table_do_not_hide_it(put, place):
    source = put(place, files("figures/1.png", "figures/2.png", "logos/1.png") | {"rows.jsonl": b'{"a": 1}\n'})
    assert read(source) == [{"a": 1}]


@pytest.mark.parametrize("place", ["disk", "zip"])
def test_local_files_take_their_own_size_in_the_cache(cli, put, tmp_path, cache_dir, place):
    members = {f"{kind}/{at}.wav": bytes([at]) * MIB for kind in "ab" for at in range(4)}
    cli("prefetch", put(place, members), "-o", "manifest.json")
    assert 8 * MIB < sum(path.stat().st_size for path in cache_dir.rglob("*") if path.is_file()) < 8.2 * MIB
    cache.tables(cache_dir)[0].unlink()
    assert [row["audio"] for row in data.read_rows(tmp_path / "manifest.json")] == list(members.values())


def test_copy_keeps_the_packs_for_when_the_folder_is_gone(cli, put, tmp_path):
    cli("prefetch", put("disk", SOUNDS), "--copy", "-o", "manifest.json")
    shutil.rmtree(tmp_path / "set")
    assert read(tmp_path / "manifest.json", columns="path")[0] == {"path": "train/no/a.FLAC"}


@pytest.mark.parametrize(("extension", "column"), [("mp4", "video"), ("dcm", "file")])
def test_other_kinds_of_files_come_as_bytes(put, extension, column):
    source = put("disk", files(f"a/1.{extension}", f"b/1.{extension}", "LICENSE"))
    assert read(source) == [{column: f"a/1.{extension}", "label": 0}, {column: f"b/1.{extension}", "label": 1}]
    with shardfeed.Loader(source, batch_size=2, format="numpy", transforms={column: len}, num_workers=0) as loader:
        assert list(next(iter(loader))[column]) == [16, 16]


def test_rows_are_chosen_by_their_path_and_their_metadata(put):
    rows = read(put("disk", SOUNDS), where="path LIKE '%.wav' OR text = 'two'", columns="text")
    assert rows == [{"text": "two"}, {"text": "three"}]


def test_a_downloaded_archive_leaves_the_cache_with_its_source(cli, put, cache_dir):
    source = put("tar at a URL", files("a/1.wav", "b/1.wav"))
    cli("prefetch", source)
    assert len(cache.blobs(cache_dir)) == 2 and not list((cache_dir / "tmp-v1").iterdir())
    cli("cache", "rm", source)
    assert not cache.blobs(cache_dir)


def test_files_of_an_unknown_format_in_split_folders_are_no_samples(cli, put):
    source = put("disk", files("train/rows.xlsx", "test/rows.xlsx"))
    assert "no data file" in cli("prefetch", source, code=3).stderr
