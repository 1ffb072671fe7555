"""Fetch a dataset once, verify it, and feed it to every training rank over shared memory."""

from shardfeed._errors import (
    Error,
    IntegrityError,
    NoSpaceError,
    OfflineError,
    SourceError,
    UnreadableError,
    UsageError,
)
from shardfeed._image_steps import CenterCrop, DecodeImage, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from shardfeed._loader import Loader
from shardfeed._native import VERSION as _VERSION
from shardfeed._order import Mix, Windowed
from shardfeed._transforms import Normalize

__version__ = _VERSION
__all__ = [
    "CenterCrop",
    "DecodeImage",
    "Error",
    "IntegrityError",
    "Loader",
    "Mix",
    "NoSpaceError",
    "Normalize",
    "OfflineError",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "SourceError",
    "UnreadableError",
    "UsageError",
    "Windowed",
]
