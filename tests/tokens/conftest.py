"""Real tokenizers from the Hub, and a small dataset with a small tokenizer."""

import subprocess
import sys

import pytest
from support import OUTSIDE_ENV, REPO
from support.data import shards, tokenizer_files, write_all

DOWNLOAD = """
import contextlib, sys, huggingface_hub.errors
name, folder = sys.argv[1:]
for file in "config.json tokenizer_config.json special_tokens_map.json vocab.json vocab.txt merges.txt".split():
    with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):
        huggingface_hub.hf_hub_download(name, file, local_dir=folder)
huggingface_hub.hf_hub_download(name, "tokenizer.json", local_dir=folder)
"""


@pytest.fixture(scope="session")
def real_tokenizer():
    """The folder of a tokenizer on the Hub, which is downloaded once and kept in build/."""

    def folder(name):
        folder = REPO / "build/tokenizers" / name
        if not (folder / "tokenizer.json").exists():
            subprocess.run([sys.executable, "-c", DOWNLOAD, name, folder], env=OUTSIDE_ENV, check=True)
        return folder

    return folder


@pytest.fixture
def data(tmp_path):
    """`documents(150)` in three shards."""
    return write_all(tmp_path / "data", shards(3))


@pytest.fixture
def words(tmp_path):
    """A tokenizer with an id for each word of `documents`."""
    return write_all(tmp_path / "words", tokenizer_files())
