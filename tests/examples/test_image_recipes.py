"""The examples of image recipes each learn something easy."""

import re
import sys

import numpy as np
from PIL import Image
from support import REPO, data
from support.pictures import encode, picture, tar


def figures(cli, example, pattern, *arguments):
    output = cli.spawn(sys.executable, REPO / "examples" / example, *arguments).finish(timeout=250).stdout
    return [float(figure) for figure in re.findall(pattern, output)]


def test_the_resnet_recipe_tells_red_from_blue(cli, tmp_path):
    files = {
        f"{split}/{color}/{at}.jpg": encode(Image.new("RGB", (60 + at, 50), color))
        for split, count in [("train", 96), ("val", 4)]
        for color in ("red", "blue")
        for at in range(count)
    }
    small = ["--model=resnet18", "--classes=2", "--crop=24", "--batch-size=16", "--epochs=8", "--image-size=48"]
    folder = data.write_all(tmp_path / "colors", files)
    assert figures(cli, "resnet50_recipe.py", r"accuracy ([\d.]+)%", folder, *small)[-1] == 100


def test_the_custom_transform_leaves_red_and_blue_apart(cli, tmp_path):
    colors = {
        f"{color}/{at}.jpg": Image.new("RGB", (40 + at, 40), color) for color in ("red", "blue") for at in range(48)
    }
    folder = data.write_all(tmp_path / "colors", {name: encode(image) for name, image in colors.items()})
    small = ["--size=32", "--batch-size=16", "--epochs=6"]
    assert figures(cli, "custom_transform.py", r"accuracy ([\d.]+)%", folder, *small)[-1] == 100


def test_simclrs_loss_falls(cli, tmp_path):
    folder = data.write_all(tmp_path / "photos", {f"{at}.jpg": encode(picture(60, 50, at)) for at in range(32)})
    small = ["--model=resnet18", "--size=32", "--batch-size=16", "--epochs=12"]
    losses = figures(cli, "simclr.py", r"loss ([\d.]+)", folder, *small)
    assert np.mean(losses[-3:]) < 0.85 * losses[0]


def test_segmentation_finds_the_bright_corner(cli, tmp_path):
    rng, members = np.random.default_rng(0), {}
    for at in range(32):
        classes = np.zeros((70, 90), np.uint8)
        classes[: rng.integers(35, 65), : rng.integers(45, 80)] = 1
        members |= {
            f"{at}.jpg": encode(Image.fromarray(classes * 200)),
            f"{at}.png": encode(Image.fromarray(classes), "PNG"),
        }
    small = ["--classes=2", "--size=64", "--batch-size=8", "--epochs=5"]
    source = data.write(tmp_path / "pairs.tar", tar(members))
    assert figures(cli, "segmentation.py", r"([\d.]+)% of", source, *small)[-1] > 85
