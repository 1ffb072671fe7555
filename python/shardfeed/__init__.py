"""Fetch a dataset once, verify it, and feed it to every training rank over shared memory."""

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
from shardfeed._native import VERSION as _VERSION
from shardfeed._order import Mix, Windowed
from shardfeed._transforms import From, Like, Normalize

__version__ = _VERSION
__all__ = [
    "CenterCrop",
    "ColorJitter",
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
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "SourceError",
    "TrivialAugmentWide",
    "UnreadableError",
    "UsageError",
    "Windowed",
]
