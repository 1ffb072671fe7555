"""Audio with the Loader's other features."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from gpu.fake_device import FakeDevice

import shardfeed
from audio.sounds import KINDS, encode, reference, sound
from shardfeed import Clip, DecodeAudio, From, Loader, RandomClip, _devices

LENGTHS = [2000 + 300 * (at * 7 % 24) for at in range(24)]
CONTENTS = [encode(sound(frames, seed=at), kind="flac") for at, frames in enumerate(LENGTHS)]
WHOLE = {"wav": DecodeAudio()}
CLIPPED = {"wav": [DecodeAudio(16000), RandomClip(0.1)]}


def rows_of(batches):
    return {
        int(number): row.tobytes() for each in batches for number, row in zip(each["cls"], each["wav"], strict=True)
    }


def test_the_hubs_parquet_column_is_decoded_and_its_paths_name_files(tmp_path):
    rows = [{"audio": {"bytes": content, "path": "a.flac"}} for content in CONTENTS[:2]]
    pq.write_table(
        pa.Table.from_pylist([*rows, {"audio": {"bytes": None, "path": "gone.flac"}}]), tmp_path / "a.parquet"
    )
    with Loader(tmp_path / "a.parquet", batch_size=2, transforms={"audio": DecodeAudio()}) as loader:
        assert loader.schema == {"audio": "float32 [?]", "audio_length": "int64"}
        batches = iter(loader)
        assert np.array_equal(next(batches)["audio"][1], reference(CONTENTS[1])[0])
        with pytest.raises(shardfeed.UnreadableError, match=r"`gone\.flac` of `a\.parquet` is missing"):
            next(batches)


def test_a_random_clip_is_the_same_at_any_world_size_and_through_a_resume(shard):
    options = {"source": shard(CONTENTS), "shuffle": True, "format": "numpy", "transforms": CLIPPED}
    with Loader(batch_size=8, **options) as loader:
        batches = iter(loader)
        first = rows_of([next(batches)])
        state = loader.state_dict()
        rest = rows_of(batches)
        next_epoch = rows_of(loader)
    assert sum(next_epoch[number] == row for number, row in (first | rest).items()) == 0
    resumed = {}
    for rank in range(2):
        with Loader(batch_size=2, rank=rank, world_size=2, **options) as loader:
            loader.load_state_dict(state)
            resumed |= rows_of(loader)
    assert resumed == rest


def test_views_draw_apart_and_lengths_may_be_listed(shard):
    views = {name: From("wav", CLIPPED["wav"]) for name in "ab"}
    with Loader(shard(CONTENTS), columns=["a", "a_length"], batch_size=24, transforms=views) as loader:
        (batch,) = loader
    assert list(batch) == ["a", "a_length", "b", "b_length"]
    assert not (batch["a"] == batch["b"]).all(dim=1).any()


def test_callables_get_each_file_unpadded_and_map_the_batch(shard):
    transforms = WHOLE | {"frames": From("wav", [DecodeAudio(8000), lambda samples: torch.tensor(len(samples))])}
    with Loader(shard(CONTENTS), batch_size=24, transforms=transforms, map=lambda batch: batch | {"ok": 1}) as loader:
        (batch,) = loader
    assert batch["frames"].tolist() == batch["frames_length"].tolist() == [frames // 2 for frames in LENGTHS]
    assert (batch["wav"].shape, batch["ok"]) == ((24, max(LENGTHS)), 1)


def test_a_dataset_gives_each_file_its_own_length(shard):
    with shardfeed.Dataset(shard(CONTENTS), columns=["wav", "wav_length", "cls"], transforms=WHOLE) as data:
        samples = pickle.loads(pickle.dumps(data)).__getitems__([3, 4])
        assert all(np.array_equal(samples[at]["wav"], reference(CONTENTS[3 + at])[0]) for at in range(2))
        assert (data["wav_length"].tolist(), data["cls"].tolist()) == (LENGTHS, list(range(24)))
    with shardfeed.Dataset(shard(CONTENTS), transforms=CLIPPED) as data:
        assert next(iter(torch.utils.data.DataLoader(data, 5)))["wav"].shape == (5, 1600)


@pytest.mark.parametrize("transforms", [WHOLE, CLIPPED], ids=["whole", "clipped"])
def test_every_format_has_the_same_samples(batches, transforms):
    as_numpy, as_jax, as_arrow = (
        batches(CONTENTS, transforms=transforms, format=name)[0] for name in ("numpy", "jax", "arrow")
    )
    for name in ("wav", "wav_length"):
        assert np.array_equal(as_jax[name], as_numpy[name])
        assert np.array_equal(as_arrow[name].to_pylist(), as_numpy[name])


@pytest.mark.parametrize(
    ("steps", "resident"),
    [
        (DecodeAudio(mono=False, on_error="replace"), False),
        (CLIPPED["wav"], False),
        ([DecodeAudio(16000), Clip(0.2)], True),
    ],
)
def test_a_device_gets_the_hosts_batches(shard, monkeypatch, steps, resident):
    device = FakeDevice()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(_devices, "open_device", lambda _: device)
    options = {"source": shard(CONTENTS), "columns": ["wav"], "batch_size": 5, "transforms": {"wav": steps}}
    with Loader(**options) as host, Loader(device="cuda", resident=resident, **options) as loader:
        batches = list(loader)
        device.run_users_stream()
        torch.testing.assert_close(batches, list(host), rtol=0, atol=0)


@pytest.mark.parametrize("shuffle", [True, shardfeed.Streamed(shards=1)], ids=str)
def test_a_mix_brings_its_sources_to_one_rate(shard, shuffle):
    mix = shardfeed.Mix({shard([encode(sound(rate // 4), rate)] * 4): 1 for rate in (8000, 44100)})
    with Loader(mix, batch_size=4, shuffle=shuffle, index=True, transforms={"wav": DecodeAudio(16000)}) as loader:
        batches = list(itertools.islice(loader, 2))
    assert {int(source) for batch in batches for source in batch["source"]} == {0, 1}
    assert [batch["wav_length"].tolist() for batch in batches] == [[4000] * 4] * 2


def test_by_length_groups_files_by_their_duration(shard):
    rates = itertools.cycle([8000, 16000, 48000])
    kinds = itertools.cycle(KINDS)
    contents = [
        encode(sound(frames * rate // 16000), rate, next(kinds)) for frames, rate in zip(LENGTHS, rates, strict=False)
    ]
    options = {"shuffle": shardfeed.ByLength(size=4, pool=6), "transforms": {"wav": DecodeAudio(16000)}}
    with Loader(shard(contents), "train[4:]", batch_size=4, **options) as loader:
        groups = [sorted(batch["wav_length"].tolist()) for batch in loader]
    assert list(itertools.chain(*sorted(groups))) == sorted(LENGTHS[4:])
