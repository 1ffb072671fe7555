import pytest
from daemon.conftest import serve  # noqa: F401
from loader.conftest import daemon_socket, either, make, socket, tokenizer  # noqa: F401
from support import data

from pretraining.corpus import files


@pytest.fixture
def local(tmp_path):
    """Writes a source whose shards have the given sizes, and returns its folder."""
    return lambda name, *sizes, **options: str(data.write_all(tmp_path / name, files(name, sizes, **options)))


@pytest.fixture
def remote(origin):
    """The same on the origin. Its pattern says nothing of the files' sizes or versions."""

    def write(name, *sizes, **options):
        data.write_all(origin.root / name, files(name, sizes, **options))
        return f"{origin.url}/{name}/{{000..{len(sizes) - 1:03}}}.jsonl"

    return write
