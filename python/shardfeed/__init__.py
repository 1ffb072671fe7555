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
from shardfeed._loader import Loader
from shardfeed._native import VERSION as _VERSION
from shardfeed._transforms import Normalize

__version__ = _VERSION
__all__ = [
    "Error",
    "IntegrityError",
    "Loader",
    "NoSpaceError",
    "Normalize",
    "OfflineError",
    "SourceError",
    "UnreadableError",
    "UsageError",
]
