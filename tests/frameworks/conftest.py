"""Runs a script of this folder on real ranks."""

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
def launch(cli, source, tmp_path):
    """Returns what each rank wrote to its file."""

    def run(script, ranks, **more_variables):
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
        ]
        variables = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "EXAMPLES": REPO / "examples/frameworks"}
        variables |= more_variables
        cli.spawn(sys.executable, *torchrun, Path(__file__).parent / script, env=variables).finish(timeout=280)
        return [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(ranks)]

    return run


@pytest.fixture
def two_ranks(launch):
    return lambda script, **variables: launch(script, 2, **variables)
