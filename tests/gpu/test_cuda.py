"""The CUDA path on a real GPU."""

import pytest
import torch
from support import data
from support.pictures import encode, picture, tar

import shardfeed
from shardfeed import _devices

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("busy_cycles", [0, 5_000_000], ids=["fast", "slow"])
def test_batches_equal_the_cpus(options, expected, grouping, resident, own_stream, busy_cycles):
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


@pytest.mark.parametrize("resident", [False, True])
def test_kept_batches_are_aligned_and_keep_little_alive(tmp_path, resident):
    source = data.write_all(tmp_path, data.idx_pair(3000)[0])
    steps = {"image": shardfeed.Normalize(0.286, 0.353)}
    before = torch.cuda.memory_allocated()
    with shardfeed.Loader(source, batch_size=61, transforms=steps, device="cuda", resident=resident) as loader:
        batches = list(loader)
    assert {tensor.data_ptr() % 256 for batch in batches for tensor in batch.values()} == {0}
    kept = batches[30]
    del batches, loader
    torch.cuda.synchronize()
    assert sum(tensor.nbytes for tensor in kept.values()) <= torch.cuda.memory_allocated() - before <= 4 << 20


def test_waiting_beside_a_busy_gpu_is_not_counted(tmp_path):
    source = data.write(tmp_path / "a.tar", tar({f"{at}.jpg": encode(picture(900, 900)) for at in range(8)}))
    steps = {"jpg": [shardfeed.DecodeImage(), shardfeed.Resize((600, 600))]}

    def waited(cycles):
        with shardfeed.Loader(source, batch_size=8, transforms=steps, device="cuda", num_threads=1) as loader:
            len(loader)
            torch.cuda._sleep(cycles)
            list(loader)
            torch.cuda.synchronize()
            return sum(loader.stats()["wait_seconds"].values())

    assert waited(0) > 0
    assert waited(4_000_000_000) == 0
