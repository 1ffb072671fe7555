"""The wheel and the static command for aarch64, under qemu, with Debian's Python for that processor."""

import subprocess

import numpy as np
import pytest
from audio import sounds
from support import OUTSIDE_ENV, REPO, data, pictures

from install.main_job import newest_wheel, run_main_job

pytestmark = pytest.mark.timeout(1200)
QEMU = "qemu-aarch64-static"
PYTHON = "3.11"
PACKAGES = [
    *(f"python{PYTHON}-minimal", f"libpython{PYTHON}-minimal", f"libpython{PYTHON}-stdlib"),
    *("libc6", "libexpat1", "libffi8", "libgcc-s1", "libssl3", "libstdc++6", "zlib1g"),
]

FIRST_BATCHES = """
import sys, numpy, shardfeed
def first(source, **options):
    loader = shardfeed.Loader(source, batch_size=8, shuffle=True, format="numpy", cache_dir=sys.argv[1], **options)
    return next(iter(loader))
steps = [shardfeed.DecodeImage(), shardfeed.RandomResizedCrop(64), shardfeed.RandAugment()]
columns = first("texts", tokenizer="./tokenizer", seq_len=32) | first("images", transforms={"image": steps})
numpy.savez(sys.argv[1], **columns | first("sounds", transforms={"audio": shardfeed.DecodeAudio(16000)}))
"""


def install(*command, **options):
    subprocess.run(command, env=OUTSIDE_ENV, check=True, **options)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    root = folder / "root"
    install("apt-get", "download", *(f"{package}:arm64" for package in PACKAGES), cwd=folder)
    for package in folder.glob("*.deb"):
        install("dpkg", "--extract", package, root)
    where = ["--target", root / "packages", "--python-platform=aarch64-manylinux_2_28", f"--python-version={PYTHON}"]
    install("uv", "pip", "install", "--system-certs", *where, newest_wheel("aarch64"))
    return root


@pytest.fixture
def python(root):
    return [QEMU, "-L", root, "-E", f"PYTHONPATH={root}/packages", root / f"usr/bin/python{PYTHON}"]


def test_the_main_job(cli, make_origin, fashion_mnist, python, root):
    run_main_job(cli, make_origin(fashion_mnist), [QEMU, REPO / "build/image-aarch64/shardfeed"], python, root)


def test_the_batches_are_those_of_this_processor(cli, python, tmp_path):
    data.write_all(tmp_path / "texts", data.shards(3))
    data.write_all(tmp_path / "tokenizer", data.tokenizer_files())
    images = {f"all/{at}.jpg": pictures.encode(pictures.picture(300, 200 + at, at)) for at in range(8)}
    data.write_all(tmp_path / "images", images)
    clips = {f"all/0.{kind}": sounds.encode(sounds.sound(30000), 44100, kind) for kind in ("wav", "flac", "mp3")}
    data.write_all(tmp_path / "sounds", clips)

    cli.python(FIRST_BATCHES, "here")
    cli.spawn(*python, "-c", FIRST_BATCHES, "there").finish()
    here, there = (np.load(tmp_path / f"{name}.npz") for name in ("here", "there"))
    np.testing.assert_array_equal(there["input_ids"], here["input_ids"])
    np.testing.assert_array_equal(there["image"], here["image"])
    # Only some processors multiply and add with one rounding.
    np.testing.assert_allclose(there["audio"], here["audio"], atol=1e-5)
