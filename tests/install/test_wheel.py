"""The wheel from `make wheel`."""

import platform
import subprocess
import sys
import zipfile

from support import OUTSIDE_ENV

from install.main_job import newest_wheel, run_main_job


def test_it_runs_the_main_job(cli, make_origin, fashion_mnist, tmp_path):
    programs = tmp_path / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", newest_wheel(platform.machine())], env=OUTSIDE_ENV, check=True)
    run_main_job(cli, make_origin(fashion_mnist), [programs / "shardfeed"], [programs / "python"], programs.parent)


def test_it_needs_nothing_that_glibc_2_28_lacks(tmp_path):
    wheel = newest_wheel(platform.machine())
    assert "manylinux_2_28" in wheel.name
    module = zipfile.ZipFile(wheel).extract("shardfeed/_native.abi3.so", tmp_path)
    listing = subprocess.run(
        ["nm", "--dynamic", "--undefined-only", module], check=True, capture_output=True, text=True
    )
    needed = [line.split()[1] for line in listing.stdout.splitlines() if line.split()[0] == "U"]
    # The linker leaves a function of a later glibc without a version, which maturin's own check would not notice.
    assert [name for name in needed if "@" not in name and not name.lstrip("_").startswith("Py")] == []
    assert max(int(name.split("@GLIBC_2.")[1].split(".")[0]) for name in needed if "@" in name) <= 28
