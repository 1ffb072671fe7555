"""benches/gpu.py, tried out where there is no GPU to measure."""

import sys

from support import REPO
from support.command import ANY


def test_the_benchmark_runs_to_its_verdict(cli):
    small = ["--rows=16", "--side=64", "--batch-size=4", "--steps=2", "--width=2"]
    result = cli.spawn(sys.executable, REPO / "benches/gpu.py", "--device=cpu", *small).finish(ANY, timeout=240)
    assert "| bare pinned copy |" in result.stdout, result.stderr
    assert result.code == ("MISSED" in result.stdout)
