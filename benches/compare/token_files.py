"""Warm, shuffled batches from files that were tokenised already: Megatron's, and MDS."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support.writers import load

from compare.batches import epochs, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import Inputs
from compare.packed import BATCH, LENGTH, sequences


def megatron_prefix(inputs: Inputs) -> Path:
    prefix = inputs.work / "megatron"
    if not prefix.with_suffix(".idx").exists():
        builder = load("megatron.core.datasets.indexed_dataset").IndexedDatasetBuilder(f"{prefix}.bin", np.uint16)
        for row in sequences(inputs):
            builder.add_document(row, [LENGTH])
        builder.finalize(f"{prefix}.idx")
    return prefix


def mds_folder(inputs: Inputs) -> Path:
    folder = inputs.work / "mds"
    if not folder.exists():
        # torch has no arithmetic for uint16, so users of Mosaic's loader store a wider type.
        with load("streaming").MDSWriter(out=str(folder), columns={"ids": f"ndarray:int32:{LENGTH}"}) as writer:
            for row in sequences(inputs):
                writer.write({"ids": row.astype(np.int32)})
    return folder


def ours(inputs: Inputs, source: Any, **options: Any) -> Iterator[Trial]:
    with loader(inputs, source(inputs), batch_size=BATCH, seq_len=LENGTH, **options) as batches:
        yield epochs(lambda: (batch["input_ids"] for batch in batches), "int64", (LENGTH,), LENGTH)


def memmap(inputs: Inputs) -> Iterator[Trial]:
    # A plain view of the mapping, because np.memmap's own indexing is slower.
    tokens = np.asarray(np.memmap(f"{megatron_prefix(inputs)}.bin", np.uint16, "r")).reshape(-1, LENGTH)
    rng = np.random.default_rng(0)

    def batches() -> Iterator[Any]:
        order = rng.permutation(len(tokens))
        return (tokens.take(order[at : at + BATCH], 0).astype(np.int64) for at in range(0, len(order), BATCH))

    yield epochs(batches, "int64", (LENGTH,), LENGTH)


def mosaic(inputs: Inputs, workers: int) -> Iterator[Trial]:
    streaming = load("streaming")
    dataset = streaming.StreamingDataset(local=str(mds_folder(inputs)), shuffle=True, batch_size=BATCH)
    batches = streaming.StreamingDataLoader(
        dataset, batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0
    )
    yield epochs(lambda: (batch["ids"].long() for batch in batches), "int64", (LENGTH,), LENGTH)


def megatron_suite() -> Suite:
    return Suite(
        "Megatron files",
        "One shuffled epoch over a shard's GPT-2 tokens in a `.bin` and its `.idx`, warm, as int64 `[8, 2048]`.",
        "tokens",
        [
            Contender("shardfeed", "ours", ours, {"source": megatron_prefix, "format": "numpy"}),
            Contender("numpy memmap gather", "limit", memmap),
        ],
        [Ratio("shardfeed", "numpy memmap")],
    )


def mds_suite() -> Suite:
    return Suite(
        "MDS",
        "The same tokens in uncompressed MDS shards, a sequence to a sample, warm, as torch's int64 `[8, 2048]`.",
        "tokens",
        [
            Contender("shardfeed", "ours", ours, {"source": mds_folder, "token_column": "ids", "format": "torch"}),
            # Its datasets meet in shared memory, so two on one folder would be in each other's way.
            *(Contender(f"Mosaic, {n} workers", "peer", mosaic, {"workers": n}, alone=True) for n in (0, 2)),
        ],
        [Ratio("shardfeed", "Mosaic")],
    )
