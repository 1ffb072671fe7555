"""Sources whose rows say where they are from, and whole jobs' steps."""

import itertools
import random

from support import data


def files(name, sizes, words=8):
    """A row's `id` is its source, shard and row, as in "web/3/17"."""

    def row(shard, at):
        rng = random.Random(f"{name}/{shard}/{at}")
        text = " ".join(rng.choices(data.WORDS, k=rng.randint(1, 2 * words)))
        return {"id": f"{name}/{shard}/{at}", "text": text, "score": at % 5}

    return {f"{shard:03}.jsonl": data.jsonl(row(shard, at) for at in range(size)) for shard, size in enumerate(sizes)}


def ranks(make, source, world_size, global_batch, **options):
    return [
        make(source, rank=rank, world_size=world_size, batch_size=global_batch // world_size, **options)
        for rank in range(world_size)
    ]


def batches(loader, column="id"):
    """Through all epochs, without filler, until the stream ends."""
    while True:
        batch = None
        for batch in loader:
            values = batch[column]
            yield (values if isinstance(values, list) else values.tolist())[: loader.valid_rows]
        if batch is None:
            return


def steps(loaders, count=None, column="id"):
    """The next steps, each with all ranks' rows."""
    each = [list(itertools.islice(batches(loader, column), count)) for loader in loaders]
    return [[row for batch in step for row in batch] for step in zip(*each, strict=True)]


def rows(loaders, count=None, column="id"):
    return [row for step in steps(loaders, count, column) for row in step]


def source_of(row):
    return row.partition("/")[0]


def shard_of(row):
    return row.rpartition("/")[0]


def fetched(origin):
    """The shard of each download, named as `shard_of` does."""
    paths = [request.path.strip("/").removesuffix(".jsonl").split("/") for request in origin.gets(".jsonl")]
    return [f"{name}/{int(shard)}" for name, shard in paths]
