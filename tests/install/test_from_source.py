"""`pip install git+…` and `cargo install`, each in a clean environment."""

import os
import subprocess
import sys

import pytest
from support import OUTSIDE_ENV, REPO

from install.main_job import run_main_job

pytestmark = pytest.mark.timeout(3600)
# One folder for both, so that they share what they can.
BUILDING = OUTSIDE_ENV | {"CARGO_TARGET_DIR": str(REPO / "build/install-target"), "PATH": os.environ["PATH"]}


def build(*command):
    subprocess.run(command, env=BUILDING, check=True)


@pytest.mark.parametrize("command", ["venv/bin/shardfeed", "cargo/bin/shardfeed"])
def test_the_main_job(cli, make_origin, fashion_mnist, tmp_path, command):
    programs = tmp_path / "venv/bin"
    build(sys.executable, "-m", "venv", programs.parent)
    build(programs / "pip", "install", f"git+file://{REPO}")
    if command.startswith("cargo"):
        build("cargo", "install", "--locked", "--path", REPO / "crates/cli", "--root", tmp_path / "cargo")
    run_main_job(cli, make_origin(fashion_mnist), [tmp_path / command], [programs / "python"], programs.parent)
