"""FLAC and MP3, decoded, resampled and padded."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support import data, pictures

from compare.batches import data_loader, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import Inputs

COUNT, DISTINCT, SHARDS, BATCH = 1024, 32, 4, 32
STORED_RATE, RATE = 44100, 16000
KINDS = ("flac", "mp3")
PEER = "DataLoader with soundfile and soxr, 2 workers"


def voice(seed: int) -> Any:
    """Syllables of a gliding pitch and its harmonics, over a little noise."""
    random = np.random.default_rng(seed)
    time = np.arange(STORED_RATE * random.integers(200, 1000) // 100) / STORED_RATE
    phase = 2 * np.pi * np.cumsum(random.uniform(90, 220) * (1 + 0.2 * np.sin(time * 3))) / STORED_RATE
    harmonics = sum(np.sin(number * phase) / number for number in range(1, 20))
    return 0.2 * harmonics * np.sin(time * 9) ** 2 + random.normal(0, 0.002, len(time))


def files(inputs: Inputs, kind: str) -> list[bytes]:
    import soundfile

    paths = [inputs.work / f"voice-{seed}.{kind}" for seed in range(DISTINCT)]
    for seed, path in enumerate(paths):
        if not path.exists():
            soundfile.write(path, voice(seed), STORED_RATE)
    return [paths[at % DISTINCT].read_bytes() for at in range(COUNT)]


def shards(inputs: Inputs, kind: str) -> list[Path]:
    paths = [inputs.work / f"{kind}-{at}.tar" for at in range(SHARDS)]
    if not paths[0].exists():
        members = [(f"{at:05}.{kind}", content) for at, content in enumerate(files(inputs, kind))]
        for at, path in enumerate(paths):
            data.write(path, pictures.tar(dict(members[at::SHARDS])))
    return paths


def epochs(batches: Callable[[], Iterable[tuple[Any, Any]]], contents: list[bytes]) -> Trial:
    """All must give the same number of frames, and the energy that the files have at their own rate."""
    import soundfile

    stored = sum(np.square(soundfile.read(io.BytesIO(content))[0]).sum() for content in contents[:DISTINCT])
    expected = stored * COUNT / DISTINCT * RATE / STORED_RATE

    def run(check: bool) -> tuple[float, float | None]:
        rows, frames, energy = 0, 0, 0.0
        for samples, lengths in batches():
            rows += len(samples)
            if check:
                assert (str(samples.dtype), samples.shape) == ("torch.float32", (BATCH, lengths.max())), samples.shape
                frames += int(lengths.sum())
                energy += float(samples.double().square().sum())
        assert not check or math.isclose(energy, expected, rel_tol=2e-3), (energy, expected)
        return rows, frames if check else None

    return Trial(run)


def ours(inputs: Inputs, kind: str) -> Iterator[Trial]:
    import shardfeed

    options = {"batch_size": BATCH, "columns": [kind], "transforms": {kind: shardfeed.DecodeAudio(RATE)}}
    with loader(inputs, shards(inputs, kind), **options) as batches:

        def afresh() -> Iterator[tuple[Any, Any]]:
            # Starting elsewhere discards what was gathered ahead while the others were timed.
            batches.set_epoch(batches.epoch + 1)
            return ((batch[kind], batch[f"{kind}_length"]) for batch in batches)

        yield epochs(afresh, files(inputs, kind))


def soundfile_and_soxr(inputs: Inputs, kind: str) -> Iterator[Trial]:
    import soundfile
    import soxr
    import torch

    def collate(encoded: list[bytes]) -> tuple[Any, Any]:
        decoded = (soundfile.read(io.BytesIO(content), dtype="float32") for content in encoded)
        rows = [torch.from_numpy(soxr.resample(samples, rate, RATE)) for samples, rate in decoded]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])

    contents = files(inputs, kind)
    batches = data_loader(contents, BATCH, workers=2, shuffle=True, collate_fn=collate)
    yield epochs(lambda: batches, contents)


def suite() -> Suite:
    contenders, bars = [], []
    for kind in KINDS:
        name = kind.upper()
        contenders.append(Contender(f"{name}: shardfeed", "ours", ours, {"kind": kind}))
        contenders.append(Contender(f"{name}: {PEER}", "peer", soundfile_and_soxr, {"kind": kind}))
        bars.append(Ratio(f"{name}: shardfeed", f"{name}: DataLoader", f"{name}, resampled and padded"))
    method = (
        f"{COUNT:,} files of a synthetic voice, mono, 2 to 10 seconds at 44.1 kHz. They are decoded, resampled to "
        f"16 kHz and padded to the longest of {BATCH}. The DataLoader has the encoded bytes in RAM."
    )
    return Suite("Audio", method, "files", contenders, bars)
