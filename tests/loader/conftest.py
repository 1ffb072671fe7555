"""Small datasets, and Loaders in both modes."""

from contextlib import ExitStack

import numpy as np
import pytest
from support import data
from support.command import Command

import shardfeed


@pytest.fixture(scope="session")
def daemon_socket(tmp_path_factory):
    """A daemon that serves whatever its owner asks for."""
    folder = tmp_path_factory.mktemp("daemon")
    with Command(folder) as command:
        command.start("serve", "--socket", folder / "s", "--cache-dir", folder / "cache")
        command("wait", "--socket", folder / "s")
        yield folder / "s"


@pytest.fixture
def make():
    """Makes embedded numpy Loaders with `index`, and closes them after the test."""
    defaults = {"batch_size": 4, "format": "numpy", "index": True}
    with ExitStack() as stack:
        yield lambda source=None, **options: stack.enter_context(shardfeed.Loader(source, **defaults | options))


@pytest.fixture(params=["embedded", "daemon"])
def socket(request):
    return request.getfixturevalue("daemon_socket") if request.param == "daemon" else None


@pytest.fixture
def either(make, socket):
    """As `make`; the test runs embedded and through the daemon."""
    return lambda source=None, **options: make(source, socket=socket, **options)


@pytest.fixture
def numbered(tmp_path):
    """Writes shards of the given sizes, whose `id` counts from 0."""

    def write(*sizes):
        starts = np.cumsum([0, *sizes]).tolist()
        files = {f"{at:03}.jsonl": data.jsonl(data.documents(size, starts[at], 3)) for at, size in enumerate(sizes)}
        return data.write_all(tmp_path / "-".join(map(str, ["rows", *sizes[:8], len(sizes)])), files)

    return write


@pytest.fixture
def images(tmp_path):
    """An IDX folder, with its images and labels."""
    files, pixels, labels = data.idx_pair(3000)
    return data.write_all(tmp_path / "idx", files), pixels[:, None], labels


@pytest.fixture
def tokenizer(tmp_path):
    return data.write_all(tmp_path / "tokenizer", data.tokenizer_files())
