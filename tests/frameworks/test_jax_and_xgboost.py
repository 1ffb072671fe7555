"""JAX, and XGBoost's workers."""

import json
import sys

import numpy as np
import pytest
import xgboost
from support import REPO, data
from xgboost.tracker import RabitTracker

import shardfeed
from shardfeed.integrations.xgboost import DataIter

WORKER = """
import json, sys, xgboost, shardfeed
from xgboost import collective
from shardfeed.integrations.xgboost import DataIter

with collective.CommunicatorContext(**json.loads(sys.argv[1])):
    seat = {"rank": collective.get_rank(), "world_size": collective.get_world_size()}
    loader = shardfeed.Loader("rows.jsonl", batch_size=50, shuffle=True, format="numpy", **seat)
    unnamed = xgboost.QuantileDMatrix(DataIter(loader, label="id", features=["x"], feature_names=False))
    matrix = xgboost.QuantileDMatrix(DataIter(loader, label="id", features=["x"]))
    assert (unnamed.feature_names, len(matrix.feature_names)) == (None, matrix.num_col())
    booster = xgboost.train({"eta": 1}, matrix, 5)
    ends = booster.inplace_predict([[0.0], [100.0]]).tolist()
    print(json.dumps([matrix.get_label().tolist(), ends]), file=sys.stderr)
"""


@pytest.mark.parametrize("framework", ["jax", "xgboost"])
def test_the_example_learns_fashion_mnist(cli, fashion_mnist, framework):
    script, split = REPO / f"examples/frameworks/with_{framework}.py", ["--splits", "train=t10k-*"]
    output = cli("run", fashion_mnist, *split, "--", sys.executable, script, timeout=200).stdout
    assert float(output.split()[-1]) < 1.3


def test_each_xgboost_worker_takes_its_own_share(cli, tmp_path):
    data.write(tmp_path / "rows.jsonl", data.jsonl({"id": number, "x": number / 2} for number in range(201)))
    tracker = RabitTracker(n_workers=2, host_ip="127.0.0.1")
    tracker.start()
    workers = [cli.spawn(sys.executable, "-c", WORKER, json.dumps(tracker.worker_args())) for _ in range(2)]
    first, second = (json.loads(worker.finish().stderr.splitlines()[-1]) for worker in workers)
    tracker.wait_for()
    assert sorted(first[0] + second[0]) == list(range(201))
    assert first[1] == second[1] == pytest.approx([0, 200], abs=5)


def test_nulls_are_missing_values_and_text_is_refused(tmp_path):
    rows = [{"label": 1, "x": 1.5, "name": "a"}, {"label": 0, "x": None, "name": "b"}]
    loader = shardfeed.Loader(data.write(tmp_path / "rows.jsonl", data.jsonl(rows)), batch_size=8, format="arrow")
    matrix = xgboost.QuantileDMatrix(DataIter(loader, features=["x"]))
    assert (matrix.num_row(), matrix.num_nonmissing()) == (2, 1)
    assert np.array_equal(matrix.get_label(), [1, 0])
    with pytest.raises(shardfeed.UsageError, match="`name` holds none"):
        xgboost.QuantileDMatrix(DataIter(loader))
