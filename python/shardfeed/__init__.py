"""Fetch a dataset once, verify it, and feed it to every training rank over shared memory."""

import importlib as _importlib
import typing as _typing

from shardfeed._audio_steps import Clip, DecodeAudio, RandomClip
from shardfeed._augment_steps import (
    ColorJitter,
    GaussianBlur,
    RandAugment,
    RandomApply,
    RandomErasing,
    RandomGrayscale,
    RandomSolarize,
    TrivialAugmentWide,
)
from shardfeed._errors import (
    Error,
    IntegrityError,
    NoSpaceError,
    OfflineError,
    SourceError,
    UnreadableError,
    UsageError,
)
from shardfeed._image_steps import (
    CenterCrop,
    DecodeImage,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from shardfeed._loader import Loader
from shardfeed._mix import Mix
from shardfeed._native import VERSION as _VERSION
from shardfeed._order import ByLength, Streamed, Windowed
from shardfeed._source import Source
from shardfeed._stack import Stack
from shardfeed._transforms import From, Like, Normalize

if _typing.TYPE_CHECKING:
    from shardfeed._dataset import Dataset
    from shardfeed._user.seeding import rng

# They need NumPy, whose import would slow the command down.
_LATE = {"Dataset": "shardfeed._dataset", "rng": "shardfeed._user.seeding"}

__version__ = _VERSION
__all__ = [
    "ByLength",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "Dataset",
    "DecodeAudio",
    "DecodeImage",
    "Error",
    "From",
    "GaussianBlur",
    "IntegrityError",
    "Like",
    "Loader",
    "Mix",
    "NoSpaceError",
    "Normalize",
    "OfflineError",
    "RandAugment",
    "RandomApply",
    "RandomClip",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "Source",
    "SourceError",
    "Stack",
    "Streamed",
    "TrivialAugmentWide",
    "UnreadableError",
    "UsageError",
    "Windowed",
    "rng",
]


def __getattr__(name: str) -> _typing.Any:
    if name not in _LATE:
        raise AttributeError(f"module 'shardfeed' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(_LATE[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATE})
