"""The package's exceptions, warnings and log."""

import importlib
import logging
import os
import sys
import warnings
from typing import Any

log = logging.getLogger("shardfeed")


class Error(Exception):
    """Everything that shardfeed raises. `exit_code` is what the command exits with for the same fault."""

    exit_code = 1


class UsageError(Error, ValueError):
    """An argument, a state or a call is wrong."""

    exit_code = 2


class SourceError(Error):
    """The source is unreachable, or refused."""

    exit_code = 3


class IntegrityError(Error):
    """The bytes are not the ones that were promised, and fetching them again did not help."""

    exit_code = 4


class OfflineError(Error):
    """The data is not in the cache, and the network is forbidden."""

    exit_code = 5


class UnreadableError(Error):
    """A file cannot be decoded, or a column cannot be given in the format asked for."""

    exit_code = 6


class NoSpaceError(Error):
    """The disk or the cache's limit is too small."""

    exit_code = 7


_KINDS: list[type[Error]] = [Error, *Error.__subclasses__()]
for _kind in _KINDS:
    _kind.__module__ = "shardfeed"


def make(exit_code: int, message: str) -> Error:
    return next(kind for kind in _KINDS if kind.exit_code == exit_code)(message)


def warn(message: str) -> None:
    """Points at the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)


def need(module: str, user: str, otherwise: str = "") -> Any:
    """Imports an optional dependency."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise UsageError(f"{user} needs {module}: {cause}\nhint: install {module}{otherwise}") from cause
