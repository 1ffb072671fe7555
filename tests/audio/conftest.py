"""Reads encoded audio through a Loader."""

import itertools

import pytest
from support import data, pictures

import shardfeed


@pytest.fixture
def shard(tmp_path):
    """Writes a WebDataset shard whose column `wav` has these contents, whatever their format."""
    numbers = itertools.count()

    def write(contents):
        members = {}
        for at, content in enumerate(contents):
            members |= {f"key{at}.cls": b"%d" % at} | ({} if content is None else {f"key{at}.wav": content})
        return data.write(tmp_path / f"shard-{next(numbers)}.tar", pictures.tar(members))

    return write


@pytest.fixture
def batches(shard):
    """An epoch of the contents after the steps."""

    def run(contents, *steps, **options):
        options = {"batch_size": len(contents), "format": "numpy", "transforms": {"wav": steps}, **options}
        with shardfeed.Loader(shard(contents), **options) as loader:
            return list(loader)

    return run


@pytest.fixture
def decode(batches):
    """One content after the steps."""
    return lambda content, *steps: batches([content], *steps)[0]["wav"][0]
