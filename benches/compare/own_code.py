"""The user's own callables, random access, and what a condition costs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from compare import images, preparing
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import SHARDFEED, Inputs, run

BATCH, BATCHES = 64, 200
# `datasets` would turn `timestamp` into datetimes, which takes it longer.
COLUMNS = ["text", "url"]
KEEPS_ALL = "length(text) > 0 AND url LIKE 'http%'"


def their_rand_augment(steps: Any) -> list[Any]:
    from torchvision.transforms import v2

    return [*images.crop_and_flip(steps), v2.RandAugment()]


def callables_suite() -> Suite:
    return Suite(
        "A callable in workers",
        "The same JPEGs, crop and flip, and then torchvision's own `RandAugment()` in two workers.",
        "images",
        [
            Contender("shardfeed, 2 workers", "ours", images.ours, {"recipe": their_rand_augment, "num_workers": 2}),
            Contender(images.PEER, "peer", images.torchvision, {"recipe": their_rand_augment}),
        ],
        [Ratio("shardfeed", "torchvision")],
    )


def random_batches(dataset: Any) -> Trial:
    batches = np.random.default_rng(0).integers(len(dataset), size=(BATCHES, BATCH)).tolist()

    def read(check: bool) -> tuple[float, float | None]:
        characters = 0
        for numbers in batches:
            samples = dataset.__getitems__(numbers)
            characters += sum(len(sample["text"]) for sample in samples) if check else 0
        return BATCHES * BATCH, characters if check else None

    return Trial(read)


def our_dataset(inputs: Inputs) -> Iterator[Trial]:
    import shardfeed

    yield random_batches(shardfeed.Dataset(inputs.shards, columns=COLUMNS, cache_dir=inputs.cache))


def their_dataset(inputs: Inputs, format: str | None) -> Iterator[Trial]:
    yield random_batches(preparing.load(inputs.shards, inputs.scratch()).select_columns(COLUMNS).with_format(format))


def dataset_suite() -> Suite:
    return Suite(
        "Random batches from a Dataset",
        f"{BATCHES} lists of {BATCH} random C4 rows, each a dict of `text` and `url`, through `__getitems__` "
        "as a DataLoader asks.",
        "rows",
        [
            Contender("shardfeed.Dataset", "ours", our_dataset),
            Contender("datasets", "peer", their_dataset, {"format": None}),
            Contender("datasets, with the torch format", "peer", their_dataset, {"format": "torch"}),
        ],
        [Ratio("shardfeed", "datasets")],
    )


def as_parquet(inputs: Inputs) -> list[Path]:
    import pyarrow.json
    import pyarrow.parquet

    paths = [inputs.work / f"c4-{at}.parquet" for at in range(len(inputs.shards))]
    for shard, path in zip(inputs.shards, paths, strict=True):
        if not path.exists():
            pyarrow.parquet.write_table(pyarrow.json.read_json(shard), path, row_group_size=5000)
    return paths


def prefetch(inputs: Inputs, parquet: bool, where: str | None) -> Iterator[Trial]:
    command = [SHARDFEED, "prefetch", *(as_parquet(inputs) if parquet else inputs.shards), "--json"]
    command += ["--where", where] if where else []
    yield preparing.into_empty_folder(
        inputs, lambda folder: json.loads(run(*command, "--cache-dir", folder))["splits"]["train"]["rows"]
    )


def where_suite() -> Suite:
    formats = {"json.gz": False, "Parquet": True}
    return Suite(
        "A condition that keeps every row",
        f'`shardfeed prefetch` of the C4 shards into an empty cache, with `--where "{KEEPS_ALL}"` and without.',
        "rows",
        [
            Contender(f"{name} {word} where", role, prefetch, {"parquet": parquet, "where": where})
            for name, parquet in formats.items()
            for word, role, where in [("with", "ours", KEEPS_ALL), ("without", "peer", None)]
        ],
        [Ratio(f"{name} with where", f"{name} without where") for name in formats],
    )
