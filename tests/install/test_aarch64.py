"""The wheel and the static command for aarch64, under qemu, with Debian's Python for that processor."""

import subprocess

import pytest
from support import OUTSIDE_ENV, REPO

from install.main_job import newest_wheel, run_main_job

pytestmark = pytest.mark.timeout(1200)
QEMU = "qemu-aarch64-static"
PYTHON = "3.11"
PACKAGES = [
    *(f"python{PYTHON}-minimal", f"libpython{PYTHON}-minimal", f"libpython{PYTHON}-stdlib"),
    *("libc6", "libexpat1", "libffi8", "libgcc-s1", "libssl3", "libstdc++6", "zlib1g"),
]


def install(*command, **options):
    subprocess.run(command, env=OUTSIDE_ENV, check=True, **options)


def test_the_main_job(cli, make_origin, fashion_mnist, tmp_path):
    root = tmp_path / "root"
    install("apt-get", "download", *(f"{package}:arm64" for package in PACKAGES), cwd=tmp_path)
    for package in tmp_path.glob("*.deb"):
        install("dpkg", "--extract", package, root)
    where = ["--target", root / "packages", "--python-platform=aarch64-manylinux_2_28", f"--python-version={PYTHON}"]
    install("uv", "pip", "install", "--system-certs", *where, newest_wheel("aarch64"))

    python = [QEMU, "-L", root, "-E", f"PYTHONPATH={root}/packages", root / f"usr/bin/python{PYTHON}"]
    run_main_job(cli, make_origin(fashion_mnist), [QEMU, REPO / "build/image-aarch64/shardfeed"], python, root)
