"""The user's callables with a device: on the fake one with its worst timing, and on a real GPU."""

import pytest
import torch
from support import data

import shardfeed

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def collate(batch):
    return batch["image"].float() / 2, {"labels": [batch["label"] + 1], "note": "text"}


def doubled(batch):
    return batch["image"] * 2


@pytest.fixture
def source(tmp_path):
    return data.write_all(tmp_path / "idx", data.idx_pair(50)[0])


def epoch(source, each=lambda batch: batch, **options):
    with shardfeed.Loader(source, batch_size=8, shuffle=True, **options) as loader:
        return [each(batch) for batch in loader]


def test_the_tensors_that_map_returns_go_to_the_device(source, device):
    def use(batch):
        device.run_users_stream()
        assert device.was_handed_over(batch[0])
        assert batch[1].pop("note") == "text"
        return batch[0].clone(), batch[1]["labels"][0].clone()

    expected = [(images, rest["labels"][0]) for images, rest in epoch(source, collate)]
    torch.testing.assert_close(epoch(source, use, map=collate, device="cuda"), expected)


def test_map_on_device_runs_on_the_side_stream(source, device, grouping):
    def use(batch):
        assert (device.was_handed_over(batch), bool(batch.any())) == (True, False)
        device.run_users_stream()
        return batch.clone()

    steps = {"image": shardfeed.Normalize()}
    found = epoch(source, use, transforms=steps, map_on_device=doubled, device="cuda")
    torch.testing.assert_close(found, epoch(source, doubled, transforms=steps))


@needs_a_gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_workers_after_cuda_is_initialised(source, workers):
    torch.ones(1, device="cuda").sum().item()
    options = {
        "transforms": {"image": lambda image: image.flip(-1)},
        "map": collate,
        "map_on_device": lambda it: it[0] * 2,
    }
    found = epoch(source, device="cuda", num_workers=workers, **options)
    assert all(batch.is_cuda for batch in found)
    torch.testing.assert_close([batch.cpu() for batch in found], epoch(source, **options))


@needs_a_gpu
def test_draws_on_the_gpu_repeat(source):
    options = {"device": "cuda", "map_on_device": lambda batch: torch.rand_like(batch["image"].float())}
    before = torch.cuda.get_rng_state()
    first, again = epoch(source, **options), epoch(source, **options)
    torch.testing.assert_close(first, again)
    assert not torch.equal(first[0], first[1])
    assert torch.equal(before, torch.cuda.get_rng_state())


@needs_a_gpu
def test_cuda_in_a_worker_is_an_error_with_the_way_out(source):
    torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="map_on_device"):
        epoch(source, map=lambda batch: batch["image"].cuda())
