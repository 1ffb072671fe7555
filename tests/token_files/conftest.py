"""Files that each format's own library wrote."""

import os
import shutil
import subprocess
import sys

import pytest
from support import WITH_SUPPORT
from support.cloud import Cloud
from support.data import tokenizer_files, write_all


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A folder of folders. Read it only."""
    folder = tmp_path_factory.mktemp("written")
    environment = os.environ | WITH_SUPPORT
    subprocess.run([sys.executable, "-m", "token_files.write", folder], env=environment, check=True)
    return folder


@pytest.fixture
def copy(written, tmp_path):
    """Copies one of the written folders, by default into the test's own."""
    return lambda name, to=None: shutil.copytree(written / name, to or tmp_path / name, dirs_exist_ok=True)


@pytest.fixture
def words(tmp_path):
    """A small tokenizer, whose vocabulary has the narrow documents' ids."""
    return write_all(tmp_path / "words", tokenizer_files())


@pytest.fixture
def bucket(monkeypatch):
    with Cloud() as cloud:
        variables = {"ENDPOINT_URL": cloud.url, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield cloud
