"""Each way to install runs the main job, in a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from support import OUTSIDE_ENV, REPO

pytestmark = pytest.mark.timeout(3600)
# One folder for all three, so that they share what they can.
BUILDING = OUTSIDE_ENV | {"CARGO_TARGET_DIR": str(REPO / "build/install-target"), "PATH": os.environ["PATH"]}
JOB = """
import shardfeed
loader = shardfeed.Loader(batch_size=64, shuffle=True, format="numpy", transforms={"image": shardfeed.Normalize()})
print(sum(int(batch["label"].sum()) for batch in loader), loader.stats()["mode"], shardfeed.__file__)
"""


def build(*command):
    subprocess.run(command, env=BUILDING, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build("maturin", "build", "--release", "--locked", "--out", folder)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("way", ["wheel", "git", "cargo"])
def test_the_main_job(cli, make_origin, fashion_mnist, wheel, tmp_path, way):
    programs, origin = tmp_path / "venv/bin", make_origin(fashion_mnist)
    build(sys.executable, "-m", "venv", programs.parent)
    build(programs / "pip", "install", f"git+file://{REPO}" if way == "git" else wheel)
    command = programs / "shardfeed"
    if way == "cargo":
        build("cargo", "install", "--locked", "--path", REPO / "crates/cli", "--root", tmp_path / "cargo")
        command = shutil.which("shardfeed", path=tmp_path / "cargo/bin")

    cli.spawn(command, "prefetch", "fashion-mnist", "--mirror", origin.url, "-o", "manifest.json").finish()
    origin.stop()
    output = (
        cli.spawn(command, "run", "manifest.json", "--offline", "--", programs / "python", "-c", JOB).finish().stdout
    )
    assert output.startswith(f"270000 daemon {programs.parent}")
