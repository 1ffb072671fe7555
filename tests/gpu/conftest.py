"""Datasets with every kind of column that the device path treats differently."""

import pytest
import torch
from support import data

import shardfeed
from gpu.fake_device import FakeDevice
from shardfeed import _crossing, _devices, _uploads


@pytest.fixture
def device(monkeypatch):
    fake = FakeDevice()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(_devices, "open_device", lambda _: fake)
    return fake


@pytest.fixture
def groups(monkeypatch):
    """The size of each group that is sent."""
    sizes, upload = [], _uploads.Uploads.upload

    def counted(self, batches, position):
        sizes.append(len(batches))
        return upload(self, batches, position)

    monkeypatch.setattr(_uploads.Uploads, "upload", counted)
    return sizes


@pytest.fixture(params=["grouped", "alone"])
def grouping(request, monkeypatch):
    """Small batches take the way of large ones too."""
    if request.param == "alone":
        monkeypatch.setattr(_crossing, "_GROUP_BYTES", 0)


@pytest.fixture(params=["raw", "normalized", "tokens16", "tokens32"])
def options(request, tmp_path):
    """A Loader's arguments. Rank 2 of 3 ends each epoch on a filler row."""
    common = {"batch_size": 4, "shuffle": True, "index": True, "rank": 2, "world_size": 3}
    if not request.param.startswith("tokens"):
        steps = {"image": shardfeed.Normalize(0.286, 0.353)} if request.param == "normalized" else None
        return common | {"source": data.write_all(tmp_path / "idx", data.idx_pair(601)[0]), "transforms": steps}
    # An EOS with the top bit of a uint16 set, or past a uint16.
    eos_id = 40_000 if request.param == "tokens16" else 70_000
    files = data.tokenizer_files()
    spare = "".join(f'"spare{number}": {number}, ' for number in range(len(data.WORDS) + 2, eos_id + 1))
    files["tokenizer.json"] = files["tokenizer.json"].replace(b'"vocab": {', b'"vocab": {' + spare.encode())
    source = data.write(tmp_path / "text.jsonl", data.jsonl(data.documents(601, words=15)))
    tokenizer = data.write_all(tmp_path / "tokenizer", files)
    return common | {"source": source, "tokenizer": tokenizer, "eos_id": eos_id, "seq_len": 16, "position_ids": True}


@pytest.fixture
def expected(options):
    """Two epochs of the CPU's batches."""
    with shardfeed.Loader(**options) as loader:
        return [*loader, *loader]
