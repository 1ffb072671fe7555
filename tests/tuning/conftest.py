"""A chat tokenizer on disk, and what a Loader makes of some rows."""

import itertools

import pytest
from loader.conftest import daemon_socket, either, make, socket  # noqa: F401
from support import data
from tokens.conftest import real_tokenizer  # noqa: F401

from tuning import chats


@pytest.fixture(scope="session")
def chat_tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat-tokenizer")
    chats.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count()
    return lambda rows: data.write(tmp_path / f"{next(numbers)}.jsonl", data.jsonl(rows))


@pytest.fixture
def sft(save, chat_tokenizer):
    """Each row's columns. `rows` may be a file."""

    def read(rows, **options):
        source = save(rows) if isinstance(rows, list) else rows
        return data.read_rows(source, **{"tokenizer": chat_tokenizer, "task": "sft"} | options)

    return read


@pytest.fixture
def learnt():
    """The text of the tokens that carry loss."""
    return lambda labels: chats.tokenizer().decode([label for label in labels if label != -100])
