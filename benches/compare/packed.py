"""Warm, shuffled batches of packed tokens, alone and mixed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from compare.batches import epochs, litdata_loader, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import TOKENIZER, Inputs

BATCH, LENGTH = 8, 2048
PACKING = {"tokenizer": TOKENIZER, "seq_len": LENGTH}


def sequences(inputs: Inputs) -> Any:
    """What the peers are given, ready packed."""
    path = inputs.work / "sequences.npy"
    if not path.exists():
        with loader(inputs, inputs.shards[0], False, batch_size=256, shuffle=False, format="numpy", **PACKING) as rows:
            np.save(path, np.concatenate([batch["input_ids"].astype(np.uint16) for batch in rows]))
    return np.load(path, mmap_mode="r")


def ours(inputs: Inputs, format: str) -> Iterator[Trial]:
    with loader(inputs, inputs.shards[0], batch_size=BATCH, format=format, **PACKING) as batches:
        yield epochs(lambda: (batch["input_ids"] for batch in batches), "int64", (LENGTH,), LENGTH)


def memmap(inputs: Inputs) -> Iterator[Trial]:
    # A plain view of the mapping, because np.memmap's own indexing is slower.
    tokens, rng = np.asarray(sequences(inputs)), np.random.default_rng(0)

    def batches() -> Iterator[Any]:
        order = rng.permutation(len(tokens))
        return (tokens.take(order[at : at + BATCH], 0).astype(np.int64) for at in range(0, len(order), BATCH))

    yield epochs(batches, "int64", (LENGTH,), LENGTH)


def litdata(inputs: Inputs, workers: int) -> Iterator[Trial]:
    import torch

    documents = (torch.from_numpy(row.astype(np.int32)) for row in sequences(inputs))
    batches = litdata_loader(inputs, documents, BATCH, workers, block=LENGTH)
    yield epochs(lambda: (batch.long() for batch in batches), "int64", (LENGTH,), LENGTH)


def datasets(inputs: Inputs) -> Iterator[Trial]:
    import datasets
    import pyarrow

    column = pyarrow.FixedSizeListArray.from_arrays(sequences(inputs).ravel(), LENGTH)
    table = datasets.Dataset(pyarrow.table({"ids": column})).with_format("numpy")
    yield epochs(lambda: (batch["ids"] for batch in table.shuffle().iter(BATCH)), "int64", (LENGTH,), LENGTH)


def mixture(inputs: Inputs, mixed: bool) -> Iterator[Trial]:
    import shardfeed

    first, second = inputs.shards[:2]
    source = shardfeed.Mix({first: 0.7, second: 0.3}) if mixed else [first, second]
    with loader(inputs, source, batch_size=BATCH, **PACKING) as batches:
        run = epochs(lambda: (batch["input_ids"] for batch in batches), "int64", (LENGTH,), LENGTH).run
        yield Trial(lambda check: (run(check)[0], None))


def suite() -> Suite:
    return Suite(
        "Packed token batches",
        "One shuffled epoch over a shard's GPT-2 tokens from a warm cache, as int64 `[8, 2048]`.",
        "tokens",
        [
            *(Contender(f"shardfeed, {name}", "ours", ours, {"format": name}) for name in ("numpy", "torch")),
            *(Contender(f"LitData, {n} workers", "peer", litdata, {"workers": n}) for n in (0, 2)),
            Contender("datasets", "peer", datasets),
            Contender("numpy memmap gather", "limit", memmap),
        ],
        [Ratio("shardfeed, torch", "LitData"), Ratio("shardfeed, numpy", "numpy memmap")],
    )


def mixture_suite() -> Suite:
    return Suite(
        "Mixtures",
        "Packed batches as above from two shards, mixed 70 to 30, and read as one plain source.",
        "tokens",
        [
            Contender("Mix", "ours", mixture, {"mixed": True}),
            Contender("the sources alone", "limit", mixture, {"mixed": False}),
        ],
        [Ratio("Mix", "the sources alone")],
    )
