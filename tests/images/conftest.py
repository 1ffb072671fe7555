"""Reads encoded images through a Loader."""

import itertools

import pytest
from support import data, pictures

import shardfeed


@pytest.fixture
def shard(tmp_path):
    """Writes a WebDataset shard whose column `jpg` has these contents, whatever their format."""
    numbers = itertools.count()

    def write(contents):
        members = {}
        for at, content in enumerate(contents):
            members |= {f"key{at}.cls": b"%d" % at} | ({} if content is None else {f"key{at}.jpg": content})
        return data.write(tmp_path / f"shard-{next(numbers)}.tar", pictures.tar(members))

    return write


@pytest.fixture
def render(shard):
    """Each content after the steps, as an array."""

    def run(contents, *steps, **options):
        options = {"batch_size": 1, "format": "numpy", "transforms": {"jpg": steps}, **options}
        with shardfeed.Loader(shard(contents), **options) as loader:
            return [image for batch in loader for image in batch["jpg"]]

    return run
