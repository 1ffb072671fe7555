"""Warm, shuffled batches of packed tokens from 100 shards, each loader in its own format and at its best."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support.writers import load

from compare.batches import epochs, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import Inputs
from compare.packed import BATCH, LENGTH, sequences

SHARDS = 100


def parts(inputs: Inputs) -> list[Any]:
    """torch has no arithmetic for uint16, so the peers' users store a wider type."""
    rows = sequences(inputs)
    return np.split(rows[: len(rows) // (SHARDS * BATCH) * SHARDS * BATCH].astype(np.int32), SHARDS)


def trial(batches: Any) -> Trial:
    return epochs(batches, "int64", (LENGTH,), LENGTH)


def ours(inputs: Inputs) -> Iterator[Trial]:
    folder = inputs.scratch()
    for at, part in enumerate(parts(inputs)):
        part.astype(np.uint16).tofile(folder / f"{at:03}.bin")
    with loader(inputs, folder, batch_size=BATCH, seq_len=LENGTH, token_dtype="uint16") as batches:
        yield trial(lambda: (batch["input_ids"] for batch in batches))


def grain_records(inputs: Inputs, threads: int) -> Iterator[Trial]:
    import grain
    import torch
    from array_record.python.array_record_module import ArrayRecordWriter

    paths = [str(inputs.scratch() / "shard.array_record") for _ in range(SHARDS)]
    for path, part in zip(paths, parts(inputs), strict=True):
        writer = ArrayRecordWriter(path, "group_size:1,uncompressed")
        for row in part.astype(np.uint16):
            writer.write(row.tobytes())
        writer.close()

    def collate(records: list[bytes]) -> Any:
        return torch.from_numpy(np.frombuffer(b"".join(records), np.uint16).astype(np.int64).reshape(-1, LENGTH))

    shuffled = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths)).shuffle(seed=0)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads * 16)
    yield trial(lambda: shuffled.batch(BATCH, batch_fn=collate).to_iter_dataset(options))


def litdata_folder(inputs: Inputs) -> Path:
    import torch
    from litdata.streaming import Cache, TokensLoader

    folder, shards = inputs.work / "litdata-shards", parts(inputs)
    if not folder.exists():
        folder.mkdir()
        cache = Cache(str(folder), chunk_size=shards[0].size, item_loader=TokensLoader())
        for at, row in enumerate(row for part in shards for row in part):
            cache[at] = torch.from_numpy(row)
        cache.done()
        cache.merge()
    assert len(list(folder.glob("*.bin"))) == SHARDS
    return folder


def litdata_chunks(inputs: Inputs, workers: int) -> Iterator[Trial]:
    import litdata
    from litdata.streaming import TokensLoader

    dataset = litdata.StreamingDataset(str(litdata_folder(inputs)), shuffle=True, item_loader=TokensLoader(LENGTH))
    batches = litdata.StreamingDataLoader(
        dataset, batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0
    )
    yield trial(lambda: (batch.long() for batch in batches))


def mosaic(inputs: Inputs, workers: int) -> Iterator[Trial]:
    streaming, folder, shards = load("streaming"), str(inputs.scratch()), parts(inputs)
    columns = {"ids": f"ndarray:int32:{LENGTH}"}
    with streaming.MDSWriter(out=folder, columns=columns, size_limit=shards[0].nbytes + 4096) as writer:
        for row in (row for part in shards for row in part):
            writer.write({"ids": row})
    dataset = streaming.StreamingDataset(local=folder, shuffle=True, batch_size=BATCH)
    batches = streaming.StreamingDataLoader(
        dataset, batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0
    )
    yield trial(lambda: (batch["ids"].long() for batch in batches))


def zephon(inputs: Inputs, runner: str) -> Iterator[Trial]:
    import torch

    from compare.streaming import zephon_pipeline

    folder = litdata_folder(inputs)

    def batches() -> Iterator[Any]:
        for batch in zephon_pipeline({folder: 1.0}).batch(BATCH).options(runner=runner):
            yield torch.stack([torch.as_tensor(record.payload) for record in batch.records]).long()

    run = trial(batches).run
    # It leaves out the last, short chunk of an epoch.
    yield Trial(lambda check: (run(check)[0], None))


def suite() -> Suite:
    cores = len(os.sched_getaffinity(0))
    return Suite(
        "Packed batches from 100 shards",
        f"One shuffled epoch over a shard's GPT-2 tokens, cut into {SHARDS} files, warm, as torch's int64 `[8, 2048]`. "
        "shardfeed reads bare token files, Grain uncompressed ArrayRecord, Mosaic MDS, and LitData and Zephon "
        "LitData's chunks. Only the first two shuffle over all shards at once.",
        "tokens",
        [
            Contender("shardfeed", "ours", ours),
            *(Contender(f"Grain, {n} threads", "peer", grain_records, {"threads": n}) for n in (0, cores)),
            *(Contender(f"LitData, {n} workers", "peer", litdata_chunks, {"workers": n}) for n in (0, cores)),
            *(Contender(f"Mosaic, {n} workers", "peer", mosaic, {"workers": n}, alone=True) for n in (0, cores)),
            *(Contender(f"Zephon, {name}", "peer", zephon, {"runner": name}) for name in ("inline", "threads")),
        ],
        [Ratio("shardfeed", ("Grain", "LitData", "Mosaic", "Zephon"), "Packed token batches")],
    )
