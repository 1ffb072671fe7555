"""Reads the order that Loaders give."""

import itertools


def indices(batches, steps=None):
    return [number for batch in itertools.islice(batches, steps) for number in batch["index"].tolist()]


def world(make, source, size, **options):
    return [make(source, rank=rank, world_size=size, **options) for rank in range(size)]


def side_by_side(ranks, steps=None):
    """The samples of one pass of all ranks, less filler. The ranks must take the same number of steps."""
    passes = zip(*(itertools.islice(loader, steps) for loader in ranks), strict=True)
    return [number for step in passes for number in indices(step) if number != -1]
