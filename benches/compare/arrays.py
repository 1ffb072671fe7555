"""Warm, shuffled rows of a `.npy`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from compare.batches import epochs, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import Inputs

ROWS, WIDTH, BATCH = 400_000, 256, 1024


def saved(inputs: Inputs) -> Path:
    path = inputs.work / "rows.npy"
    if not path.exists():
        np.save(path, np.random.default_rng(0).random((ROWS, WIDTH), np.float32))
    return path


def ours(inputs: Inputs) -> Iterator[Trial]:
    with loader(inputs, saved(inputs), batch_size=BATCH, format="numpy") as batches:
        yield epochs(lambda: (batch["value"] for batch in batches), "float32", (WIDTH,))


def memmap(inputs: Inputs) -> Iterator[Trial]:
    # A plain view of the mapping, because np.memmap's own indexing is slower.
    rows = np.asarray(np.load(saved(inputs), mmap_mode="r"))
    rng = np.random.default_rng(0)

    def batches() -> Iterator[Any]:
        order = rng.permutation(ROWS)
        return (rows.take(order[at : at + BATCH], 0) for at in range(0, ROWS, BATCH))

    yield epochs(batches, "float32", (WIDTH,))


def suite() -> Suite:
    return Suite(
        "Rows of a .npy",
        f"One shuffled epoch over float32 `[{ROWS}, {WIDTH}]`, warm, in batches of {BATCH}.",
        "rows",
        [Contender("shardfeed", "ours", ours), Contender("numpy memmap gather", "limit", memmap)],
        [Ratio("shardfeed", "numpy memmap")],
    )
