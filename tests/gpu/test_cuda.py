"""The CUDA path on a real GPU."""

import pytest
import torch

import shardfeed
from shardfeed import _devices

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("busy_cycles", [0, 5_000_000], ids=["fast", "slow"])
def test_batches_equal_the_cpus(options, expected, resident, own_stream, busy_cycles):
    """The slow consumer drops each batch long before its kernels read it, which only `record_stream` makes safe."""
    copies = []
    stream = torch.cuda.Stream() if own_stream else torch.cuda.current_stream()
    with shardfeed.Loader(**options, device="cuda", resident=resident) as loader, torch.cuda.stream(stream):
        for _ in range(2):
            for batch in loader:
                assert all(tensor.is_cuda for tensor in batch.values())
                torch.cuda._sleep(busy_cycles)
                copies.append({name: tensor.clone() for name, tensor in batch.items()})
    torch.cuda.synchronize()
    torch.testing.assert_close(copies, expected, check_device=False)


def test_kept_batches_outlive_the_loader(options, expected):
    with shardfeed.Loader(**options, device="cuda") as loader:
        kept = [*loader, *loader]
    torch.testing.assert_close(kept, expected, check_device=False)


def test_staging_is_page_locked():
    staging = _devices.open_device(torch.device("cuda")).allocate_staging(1 << 20)
    assert torch.from_numpy(staging[4096:]).is_pinned()


def test_plain_cuda_is_the_device_that_is_current_at_the_first_pass(options):
    last = torch.cuda.device_count() - 1
    with shardfeed.Loader(**options, device="cuda") as loader, torch.cuda.device(last):
        assert {tensor.device.index for tensor in next(iter(loader)).values()} == {last}
