"""Padded, packed and flattened batches reach a device as they are on the host."""

import pytest
import torch
from support import data

import shardfeed


@pytest.mark.parametrize(
    "options", [{"padding": "longest"}, {"padding_free": True}, {"seq_len": 64, "packing": "best_fit"}], ids=str
)
def test_batches_are_the_hosts(device, grouping, tmp_path, options):
    rows = [{"text": " ".join(data.WORDS[: 1 + at % 11])} for at in range(301)]
    source = data.write(tmp_path / "text.jsonl", data.jsonl(rows))
    options |= {"tokenizer": data.write_all(tmp_path / "words", data.tokenizer_files()), "batch_size": 4}
    with shardfeed.Loader(source, **options) as host, shardfeed.Loader(source, device="cuda", **options) as loader:
        batches = list(loader)
        device.run_users_stream()
        torch.testing.assert_close(batches, list(host), rtol=0, atol=0)
