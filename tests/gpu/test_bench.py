"""benches/gpu.py, tried out where there is no GPU to measure."""

import os
import sys

from support import REPO
from support.command import ANY


def test_the_benchmark_runs_to_its_verdict(cli):
    path = os.pathsep.join([str(REPO / "tests"), *sys.path])
    command = [sys.executable, REPO / "benches/gpu.py", "--device=cpu", "--scale=0.005"]
    result = cli.spawn(*command, env={"PYTHONPATH": path}).finish(ANY, timeout=240)
    assert ": ResNet-18 loses under 10% on 8 cores" in result.stdout, result.stderr
    assert result.code == ("MISSED" in result.stdout)
