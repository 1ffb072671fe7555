"""Fixtures that write files and read them back through a Loader."""

import itertools

import pytest
from support.data import write_all

import shardfeed
from formats.tables import read_table


@pytest.fixture
def folder(tmp_path):
    """Writes a dict of names and contents into a new folder."""
    numbers = itertools.count()
    return lambda files: write_all(tmp_path / f"data-{next(numbers)}", files)


@pytest.fixture
def load(folder):
    """The rows of some files, as an Arrow table."""
    return lambda files, **options: read_table(folder(files), **options)


@pytest.fixture
def refusal(load):
    """The message with which some files are refused."""

    def refusal(files, **options):
        with pytest.raises(shardfeed.UnreadableError) as caught:
            load(files, **options)
        assert "hint:" in str(caught.value)
        return str(caught.value)

    return refusal
