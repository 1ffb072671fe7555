"""The device path without a GPU: buffer lifetimes, ordering and results."""

import os

import pytest
import torch
from support import data, of_threads, wait_until

import shardfeed
from shardfeed import _uploads

pytestmark = pytest.mark.usefixtures("grouping")


@pytest.mark.parametrize("resident", [False, True])
def test_batches_equal_the_cpus_however_late_the_copies_run(device, options, expected, resident):
    loader = shardfeed.Loader(**options, device="cuda", resident=resident)
    batches = [*loader, *loader]
    device.run_users_stream()
    assert batches[-1]["index"].tolist() == [-1]
    assert [list(batch) for batch in batches] == [list(batch) for batch in expected]
    torch.testing.assert_close(batches, expected)
    tensors = [tensor for batch in batches for tensor in batch.values()]
    assert all(map(device.was_handed_over, tensors))
    assert not any(map(device.is_staging, tensors))


def test_the_fake_notices_a_staging_buffer_that_is_reused_too_soon(device, options, expected, monkeypatch):
    monkeypatch.setattr(_uploads.Uploads, "_release", lambda self, keep: self._in_flight.clear())
    loader = shardfeed.Loader(**options, device="cuda")
    batches = [batch for _ in range(10) for batch in loader][: len(expected)]
    device.run_users_stream()
    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        torch.testing.assert_close(batches, expected)


@pytest.mark.parametrize("resident", [False, True])
def test_only_narrow_types_or_sample_numbers_cross_the_bus(device, options, resident):
    options = options | {"batch_size": 64, "position_ids": False, "index": False, "world_size": 1, "rank": 0}
    next(iter(shardfeed.Loader(**options, device="cuda", resident=resident)))
    # 16 ids, or an image and its label.
    row_bytes = 8 if resident else {40_000: 32, 70_000: 64, None: 792}[options.get("eos_id")]
    assert 64 * row_bytes in (device.copied[0], sum(device.copied[:2]), device.copied[0] // 2)


def test_copies_run_ahead_across_an_epochs_end_and_the_state_does_not(device, groups, tmp_path):
    source = data.write(tmp_path / "a.jsonl", data.jsonl(data.documents(4)))
    loader = shardfeed.Loader(source, batch_size=4, device="cuda")

    def ahead_after_an_epoch():
        (batch,) = loader
        assert batch["text"] == [row["text"] for row in data.documents(4)]
        return sum(groups) > loader.stats()["batches"]

    wait_until(ahead_after_an_epoch, "a copy ahead")
    assert loader.epoch == loader.stats()["batches"]


def test_a_restore_discards_the_copies_ahead(device, options, expected):
    loader = shardfeed.Loader(**options, device="cuda")
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    for _ in range(30):
        next(batches)
    loader.load_state_dict(state)
    resumed = list(loader)
    device.run_users_stream()
    torch.testing.assert_close(resumed, expected[1 : len(loader)])


@pytest.mark.parametrize("closed", [False, True])
def test_staging_is_not_freed_under_a_running_copy(device, options, closed):
    loader = shardfeed.Loader(**options, device="cuda")
    next(iter(loader))
    assert device.stream.done == 0
    if closed:
        loader.close()
    else:
        del loader
    assert device.stream.done == len(device.stream.queue) > 0


def test_resident_refuses_what_does_not_fit_with_the_size_needed(device, tmp_path):
    device.free = 1000
    with pytest.raises(shardfeed.UsageError, match="needs 7,920 bytes"):
        len(
            shardfeed.Loader(data.write_all(tmp_path, data.idx_pair(10)[0]), batch_size=2, device="cuda", resident=True)
        )


def test_resident_refuses_a_column_of_no_fixed_width(tmp_path):
    with pytest.raises(shardfeed.UsageError, match="`text` is not one"):
        shardfeed.Loader(data.write(tmp_path / "a.jsonl", data.jsonl(data.documents(4))), batch_size=2, resident=True)


def test_resident_works_on_the_cpu_too(options, expected):
    loader = shardfeed.Loader(**options, resident=True)
    torch.testing.assert_close([*loader, *loader], expected, rtol=0, atol=0)


def test_other_torch_devices_get_plain_copies(options, expected):
    for name, tensor in next(iter(shardfeed.Loader(**options, device="meta"))).items():
        assert (tensor.is_meta, tensor.dtype, tensor.shape) == (True, expected[0][name].dtype, expected[0][name].shape)


def test_gathering_threads_go_to_the_devices_node_and_the_users_does_not(device, tmp_path):
    allowed = os.sched_getaffinity(0)
    device.placement = (0, [max(allowed)])
    before = of_threads("comm")
    with shardfeed.Loader(
        data.write_all(tmp_path, data.idx_pair(4)[0]), batch_size=2, device="cuda", num_threads=1
    ) as loader:
        list(loader)

        def placed():
            threads = [
                task for task, name in of_threads("comm").items() if task not in before and name == "sf-gather\n"
            ]
            return [os.sched_getaffinity(thread) for thread in threads] == [{max(allowed)}]

        wait_until(placed, "the thread to move")
    assert os.sched_getaffinity(0) == allowed
