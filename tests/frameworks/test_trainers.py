"""Hugging Face's Trainer, Accelerate and Lightning: each sample once on two ranks, and their own resumes exact."""

import sys
from pathlib import Path

import pytest
from support import data

STEPS, SAMPLES = 13, list(range(101))


def assert_each_epoch_is_whole(steps):
    epochs = [[number for step in steps[at : at + STEPS] for number in step] for at in range(0, len(steps), STEPS)]
    assert len(epochs) > 1 and all(sorted(epoch) == SAMPLES for epoch in epochs)
    assert epochs[0] != epochs[1]


def joined(ranks, name):
    return [first + second for first, second in zip(ranks[0][name], ranks[1][name], strict=True)]


@pytest.mark.parametrize("oldest", [False, True])
def test_trainer_and_accelerate(two_ranks, oldest, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDS", str(data.write_all(tmp_path / "shards", data.shards(20, 5))))
    # `make test` installs it there.
    ranks = two_ranks("hugging_face_job.py", **({"PYTHONPATH": Path(sys.prefix, "oldest")} if oldest else {}))
    assert ranks[0]["version"].startswith("4.57.") == oldest
    assert_each_epoch_is_whole(joined(ranks, "trainer"))
    for found in ranks:
        # An optimizer step is two batches, except for the seventh, which ends the epoch.
        whole = found["trainer"]
        assert found["trainer resumed"] == {"3": whole[6:], "7": whole[13:], "9": whole[17:]}
        assert "took 16 samples, and these take 8" in found["other step size"]
        assert "seed is 0 in the state and 1 here" in found["other seed"]
        # With batches of 10, the second rank's last one is filler.
        assert found["predicted"] == [SAMPLES, SAMPLES]
        assert found["expanded"] == [number for number in SAMPLES for _ in range(number % 3)]
        assert found["mean index"] == pytest.approx(50)
        assert "per_device_train_batch_size=8 is not used" in found["warnings"]
        assert "trains in file order" in found["warnings"]

        assert_each_epoch_is_whole(found["accelerate"])
        assert found["accelerate resumed"] == found["accelerate"][17:]
        assert [step for step, synced in enumerate(found["synced"][:STEPS]) if synced] == [4, 9, 12]
        whole, resumed = found["streamed"]
        assert len(whole) == 9 and resumed == whole[6:]
        assert all(0 < loss < 5 for loss in found["example losses"])


def test_lightning(two_ranks):
    ranks = two_ranks("lightning_job.py")
    assert_each_epoch_is_whole(joined(ranks, "whole"))
    for found in ranks:
        for checkpoint, done in {"step=5": 5, "step=13": 13, "step=17": 17, "epoch=0": 13}.items():
            assert found[checkpoint] == found["whole"][done:], checkpoint
        assert 0 < found["example loss"] < 5
