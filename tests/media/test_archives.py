"""Well-known archives in their own layouts, and broken ones."""

import struct
import zipfile

import pytest
from support import data

import shardfeed

from .layouts import files, read, tar, zipped


def test_imagenette_keeps_train_and_val_apart(tmp_path):
    names = [
        f"imagenette2/{split}/{kind}/ILSVRC2012_val_0000{at}.JPEG"
        for split in ("val", "train")
        for kind in ("n03028079", "n01440764")
        for at in (2, 1)
    ]
    table = "path,noisy_labels_0,is_valid\n" + "".join(f"{name[12:]},{name[-37:-28]},False\n" for name in names)
    source = data.write(tmp_path / "imagenette2.tgz", tar({"imagenette2/noisy_imagenette.csv": table} | files(*names)))
    for split, own in [("train", names[4:]), ("validation", names[:4])]:
        assert read(source, split=split) == [{"image": name, "label": at // 2} for at, name in enumerate(sorted(own))]
    assert shardfeed.Loader(source, batch_size=1).classes == {"label": ["n01440764", "n03028079"]}
    joined = read(source, metadata="noisy_imagenette.csv", path_column="path")
    assert [f"imagenette2/{row['path']}" for row in joined] == [row["image"] for row in joined] == sorted(names[4:])


@pytest.mark.parametrize("extension", ["wav", "au"])
def test_gtzan_has_dots_in_its_names(tmp_path, extension):
    names = [f"genres/{genre}/{genre}.{at:05}.{extension}" for genre in ("blues", "rock") for at in range(3)]
    shadows = ["/._".join(name.rsplit("/", 1)) for name in names]
    members = files("genres/bextract_single.mf", "genres/bl.mf", *shadows, *reversed(names))
    source = data.write(tmp_path / "genres.tar.gz", tar(members))
    assert read(source) == [{"audio": name, "label": at // 3} for at, name in enumerate(names)]


def test_speech_commands_notes_and_lists_are_no_rows(tmp_path):
    names = ["_background_noise_/pink_noise.wav", "no/0a7c2a8d_nohash_0.wav", "yes/0a7c2a8d_nohash_0.wav", "yes/b.wav"]
    notes = [
        ".DS_Store",
        "LICENSE",
        "README.md",
        "testing_list.txt",
        "validation_list.txt",
        "_background_noise_/README.md",
    ]
    members = files(*notes, *names)
    expected = [{"audio": name, "label": label} for name, label in zip(names, [0, 1, 2, 2], strict=True)]
    archive = tar({f"./{name}": content for name, content in members.items()})
    assert read(data.write(tmp_path / "speech_commands_v0.02.tar.gz", archive)) == expected
    assert read(data.write_all(tmp_path / "unpacked", members)) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["n1/a.jpg", "n1/a.txt", "n2/b.jpg", "n2/b.txt"],
        ["s1/v.left.jpg", "s1/v.right.jpg", "s2/v.left.jpg", "s2/v.right.jpg"],
        ["shard/a.jpg", "shard/b.jpg"],
    ],
)
def test_webdataset_stays_webdataset(tmp_path, names):
    rows = read(data.write(tmp_path / "shard.tar", tar(files(*names), "w")))
    assert [row["__key__"] for row in rows] == sorted({name.split(".")[0] for name in names})


def test_file_format_settles_what_a_tar_is(tmp_path):
    classes = data.write(tmp_path / "a.tar", tar(files("cat/1.jpg", "dog/1.jpg"), "w"))
    assert list(read(classes, file_format="tar")[0]) == ["__key__", "jpg"]
    flat = data.write(tmp_path / "b.tar", tar(files("1.jpg", "2.jpg"), "w"))
    assert read(flat, file_format="images") == [{"image": "1.jpg"}, {"image": "2.jpg"}]


@pytest.mark.parametrize(("name", "pack"), [("set.zip", zipped), ("set.tgz", tar)])
def test_a_name_that_leads_out_is_left_out_and_never_written(cli, tmp_path, name, pack):
    members = files("a/1.jpg", "b/1.jpg", "../out.jpg", f"{tmp_path}/whole.jpg", "__MACOSX/a/._1.jpg")
    source = data.write(tmp_path / "in" / name, pack(members))
    assert "leaving out `../out.jpg`" in cli("prefetch", source).stderr
    assert [row["image"] for row in read(source)] == ["a/1.jpg", "b/1.jpg"]
    assert not list(tmp_path.parent.rglob("out.jpg")) and not (tmp_path / "whole.jpg").exists()


def test_a_zip_from_windows(tmp_path):
    source = data.write(tmp_path / "SET.ZIP", zipped(files("set\\émeu\\1.jpg", "set\\cat\\1.jpg")))
    assert [row["path"] for row in read(source, columns="path")] == ["set/cat/1.jpg", "set/émeu/1.jpg"]


def with_stated_size(archive, size):
    at = archive.index(b"PK\x01\x02") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


TWO = files("a/1.jpg", "b/1.jpg")
BROKEN = {
    "expands past the limit": ("a.zip", with_stated_size(zipped(TWO), 3 << 30)),
    "`a/1.jpg`: `b.zip` cannot be read as zip": ("b.zip", with_stated_size(zipped(TWO), 3)),
    "`a/1.jpg`: `c.zip` cannot be read as zip": ("c.zip", zipped(TWO, zipfile.ZIP_STORED).replace(b"bytes", b"bites")),
    "`d.zip` cannot be read as zip": ("d.zip", zipped(TWO)[:-30]),
    "holds no media folder": ("e.zip", zipped({"rows.csv": "a\n1\n"})),
    "it has no end mark": ("f.tar", tar(TWO, "w")[:2048]),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_archive_is_named(tmp_path, cause):
    name, content = BROKEN[cause]
    with pytest.raises(shardfeed.UnreadableError, match=cause):
        read(data.write(tmp_path / name, content))
