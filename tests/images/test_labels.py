"""Which folders are classes, and which are splits."""

import numpy as np
import pytest
from PIL import Image
from support.data import read_rows, write_all
from support.pictures import encode, picture, tar

import shardfeed

PNG = encode(picture(8, 8), "PNG")


@pytest.fixture
def tree(tmp_path):
    return lambda *folders, top="set": write_all(tmp_path / top, {f"{folder}/0.png": PNG for folder in folders})


def labels(source, split="train"):
    return [row.get("label") for row in read_rows(source, split=split)]


def test_folders_that_are_loosely_named_for_splits_are_not_classes(cli, tree):
    folder = tree("x_train/cat", "x_train/dog", "x_test/dog")
    assert (labels(folder), labels(folder, "test")) == ([0, 1], [1])
    assert "taking `x_test/` for the split `test`" in cli.decisions(folder)


def test_a_class_may_have_a_splits_word_in_its_name(tree):
    assert labels(tree("bullet_train", "car", "test_tube")) == [0, 1, 2]


def test_a_split_with_no_classes_shifts_no_numbers(cli, tree):
    folder = tree("train/cat", "train/dog", "test/all")
    assert (labels(folder), labels(folder, "test")) == ([0, 1], [None])
    assert cli.prefetch(folder)["classes"] == ["cat", "dog"]


def test_images_beside_a_table_get_no_label(cli, tree):
    folder = write_all(tree("images"), {"images/1.png": PNG, "train.csv": "file,kind\n0.png,cat\n1.png,dog\n"})
    assert labels(folder) == [None, None]
    assert "get no label" in cli("prefetch", folder).stderr


@pytest.mark.filterwarnings("ignore:the sources have different classes")
def test_the_sources_of_a_mix_number_their_classes_together(tree):
    mix = shardfeed.Mix({str(tree("cat", "dog", top="a")): 1, str(tree("ant", "dog", top="b")): 1})
    with shardfeed.Loader(mix, columns="label", batch_size=4, index=True, format="numpy") as loader:
        (batch,) = loader
    assert sorted(zip(batch["source"], batch["label"], strict=True)) == [(0, 1), (0, 2), (1, 0), (1, 2)]


@pytest.mark.parametrize("kind", ["GIF", "BMP", "TIFF", "PPM"])
def test_every_listed_format_decodes_as_in_pillow(tmp_path, kind):
    path = write_all(tmp_path / "set", {"cat/0." + kind.lower().replace("gif", "jpg"): encode(picture(21, 13), kind)})
    (row,) = read_rows(path, transforms={"image": shardfeed.DecodeImage()})
    expected = np.asarray(Image.open(next(path.glob("cat/*"))).convert("RGB"))
    np.testing.assert_array_equal(np.transpose(row["image"], (1, 2, 0)), expected)


def test_a_tar_whose_members_are_apart_is_refused(tmp_path):
    members = {"a.png": PNG, "b.png": PNG, "a.cls": b"0", "b.cls": b"1"}
    with pytest.raises(shardfeed.UnreadableError, match="not neighbours"):
        read_rows(write_all(tmp_path / "set", {"0.tar": tar(members)}))
