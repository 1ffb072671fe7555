"""Small photographs, and Loaders that are closed after each test."""

import os

import pytest
from loader.conftest import daemon_socket, either, make, numbered, socket, tokenizer  # noqa: F401
from support import data, pictures

# albumentations would ask its package index for news.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


@pytest.fixture
def photos(tmp_path):
    """Twelve, of different sizes, in two class folders."""
    files = {
        f"{'ab'[at // 6]}/{at:02}.png": pictures.encode(pictures.picture(40 + at, 36, at), "PNG") for at in range(12)
    }
    return data.write_all(tmp_path / "photos", files)
