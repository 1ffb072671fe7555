"""Runs a script of this folder on two real ranks."""

import json
import sys
from pathlib import Path

import pytest
from support import REPO, data


@pytest.fixture
def source(tmp_path, monkeypatch):
    """101 images, so that the last step of two ranks with batches of 4 is uneven."""
    monkeypatch.setenv("SHARDFEED_SOURCE", str(data.write_all(tmp_path / "idx", data.idx_pair(101)[0])))


@pytest.fixture
def two_ranks(cli, source, tmp_path):
    """Returns what each rank wrote to its file."""

    def run(script, **more_variables):
        launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        variables = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "EXAMPLES": REPO / "examples/frameworks"}
        variables |= more_variables
        cli.spawn(sys.executable, *launch, Path(__file__).parent / script, env=variables).finish(timeout=280)
        return [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]

    return run
