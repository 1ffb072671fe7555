"""Small batches cross together, and each is still a batch of its own."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import data, wait_until
from support.pictures import encode, picture, tar

import shardfeed

NORMALIZE = {"image": shardfeed.Normalize(0.286, 0.353)}


@pytest.fixture
def source(tmp_path):
    return data.write_all(tmp_path / "idx", data.idx_pair(3000)[0])


def until_a_full_group(loader, groups, size):
    """Batches, taken at a pace that lets the threads get ahead."""
    batches, taken = itertools.chain.from_iterable(itertools.repeat(loader)), []
    wait_until(lambda: taken.append(next(batches)) or size in groups, "a full group")
    return [*taken, *itertools.islice(batches, 2 * size)]


@pytest.mark.parametrize(("resident", "kernels"), [(False, 1), (True, 3)])
def test_a_group_takes_one_copy_one_event_and_one_finishing_kernel(device, source, groups, resident, kernels):
    loader = shardfeed.Loader(source, batch_size=64, transforms=NORMALIZE, device="cuda", resident=resident)
    len(loader)
    device.calls.clear()
    taken = until_a_full_group(loader, groups, 15)
    assert max(groups) == 15
    assert device.calls["copy"] == device.calls["event"] == len(groups) < len(taken)
    # Resident data takes a kernel more for each of its two columns, to gather it.
    assert device.calls["kernel"] == kernels * len(groups)
    assert device.calls["wait"] <= len(groups)
    assert loader.stats()["batches"] == len(taken)


@pytest.mark.parametrize("resident", [False, True])
def test_a_kept_batch_is_aligned_and_keeps_at_most_4_mb_alive(device, source, groups, resident):
    loader = shardfeed.Loader(source, batch_size=61, transforms=NORMALIZE, index=True, device="cuda", resident=resident)
    for batch in until_a_full_group(loader, groups, 16):
        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in batch.values()}
        assert sum(storages.values()) <= 4_000_000
        # A GPU's allocations are aligned themselves.
        assert {tensor.storage_offset() * tensor.element_size() % 256 for tensor in batch.values()} == {0}
        assert all(tensor.is_contiguous() for tensor in batch.values())


def test_changing_a_batch_in_place_spoils_no_other_and_no_backward_pass(device, source, groups):
    loader = shardfeed.Loader(source, batch_size=64, transforms=NORMALIZE, device="cuda")
    images = [batch["image"] for batch in until_a_full_group(loader, groups, 15)]
    device.run_users_stream()
    first, second = next(
        pair for pair in itertools.pairwise(images) if len({each.untyped_storage().data_ptr() for each in pair}) == 1
    )
    weight, before = torch.ones((), requires_grad=True), first.clone()
    loss = (weight * first).sum()
    second.mul_(2)
    loss.backward()
    assert torch.equal(first, before)
    torch.testing.assert_close(weight.grad, before.sum())


def test_the_state_counts_the_batches_delivered_and_not_those_sent(device, source, groups):
    options = {"batch_size": 8, "shuffle": True, "index": True}
    loader, on_cpu = shardfeed.Loader(source, **options, device="cuda"), shardfeed.Loader(source, **options)
    batches, expected = iter(loader), iter(on_cpu)
    for _ in range(300):
        next(batches), next(expected)
        assert loader.state_dict() == on_cpu.state_dict()
    assert max(groups) > 1


def test_each_stream_that_takes_a_batch_of_a_group_waits_for_it(device, source, groups):
    batches = iter(shardfeed.Loader(source, batch_size=8, device="cuda"))
    for device.current_stream in [0, 1, 1, 2] * 50:
        assert device.was_handed_over(next(batches)["image"], device.current_stream)
    assert max(groups) > 1


def test_batches_sent_ahead_under_inference_mode_can_be_trained_on(source):
    loader = shardfeed.Loader(source, batch_size=8, transforms=NORMALIZE, resident=True)
    with torch.inference_mode():
        list(loader)
    assert not any(tensor.is_inference() for batch in loader for tensor in batch.values())


@pytest.mark.parametrize("resident", [False, True])
def test_every_type_arrives_as_on_the_cpu(device, tmp_path, grouping, resident):
    kinds = ["bool", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64", "float16", "float32", "float64"]
    columns = {kind: (np.arange(50) * -7).astype(kind) for kind in kinds}
    columns |= {} if resident else {"text": [f"row {at}" for at in range(50)]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    options = {"source": tmp_path / "a.parquet", "batch_size": 3, "shuffle": True}
    batches = list(shardfeed.Loader(**options, device="cuda", resident=resident))
    device.run_users_stream()

    def plain(batches):
        return [
            [(name, value if name == "text" else (value.dtype, value.tolist())) for name, value in batch.items()]
            for batch in batches
        ]

    assert plain(batches) == plain(shardfeed.Loader(**options))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("last", ["nothing", "erase", "noise", "resident"])
def test_images_arrive_in_the_type_and_layout_asked_for(device, tmp_path, grouping, groups, dtype, layout, last):
    source = data.write(tmp_path / "a.tar", tar({f"{at}.jpg": encode(picture(40, 30, at)) for at in range(23)}))
    steps = [shardfeed.DecodeImage(), shardfeed.Resize((9, 13)), shardfeed.Normalize([0.4, 0.5, 0.6], 0.2, dtype=dtype)]
    steps += {
        "erase": [shardfeed.RandomErasing(value=(1, 2, 3))],
        "noise": [shardfeed.RandomErasing(value="random")],
    }.get(last, [])
    options = {"columns": "jpg", "batch_size": 5, "transforms": {"jpg": steps}, "memory_format": layout}
    batches = list(shardfeed.Loader(source, **options, device="cuda", resident=last == "resident"))
    device.run_users_stream()
    torch.testing.assert_close(batches, list(shardfeed.Loader(source, **options)))
    assert all(batch["jpg"].is_contiguous(memory_format=layout) for batch in batches)
    if last in ("nothing", "noise"):
        assert device.calls["kernel"] == (last == "nothing") * len(groups)


@pytest.mark.parametrize("busy", [False, True])
def test_only_the_time_that_the_device_is_idle_counts_as_waiting(device, tmp_path, busy):
    source = data.write(tmp_path / "a.tar", tar({f"{at}.jpg": encode(picture(900, 900)) for at in range(4)}))
    device.busy = busy
    steps = [shardfeed.DecodeImage(), shardfeed.CenterCrop(800)]
    loader = shardfeed.Loader(source, batch_size=4, transforms={"jpg": steps}, device="cuda")
    list(loader)
    assert (loader.stats()["wait_share"] > 0) != busy
