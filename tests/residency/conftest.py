"""Datasets of known size, and a Loader's options with and without a daemon."""

import pytest
from support.data import bulky_rows, jsonl, write_all


@pytest.fixture
def dataset(tmp_path):
    """A folder with one file of each size."""

    def write(name, sizes):
        files = {f"{at:02}.jsonl": jsonl(bulky_rows(size, f"{name}{at}")) for at, size in enumerate(sizes)}
        return write_all(tmp_path / name, files)

    return write


@pytest.fixture
def counted(cli, dataset, tmp_path):
    """The full manifest of such a folder. None of its tables is cached."""

    def write(name, sizes):
        cli("prefetch", dataset(name, sizes), "--count-only", "-o", f"{name}.json")
        return str(tmp_path / f"{name}.json")

    return write


@pytest.fixture(params=["embedded", "daemon"])
def limited(request, cli, tmp_path):
    """A Loader's options for reading under a limit."""

    def options(limit):
        if request.param == "embedded":
            return {"cache_limit": limit}
        socket = tmp_path / f"s{len(cli.started)}"
        cli.start("serve", "--socket", socket, "--cache-limit", limit)
        return {"socket": socket}

    return options
