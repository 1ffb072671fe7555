"""Checks a Loader's arguments, and spells them as the engine takes them."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from shardfeed import _native
from shardfeed._errors import UsageError

# What users of torch's DataLoader reach for.
_NOT_NEEDED = {
    "num_workers": "a Loader gathers on native threads; num_threads sets how many",
    "pin_memory": 'device="cuda" gathers into page-locked memory and copies ahead',
    "sampler": "a Loader gives each rank its share by itself; use shuffle=True",
    "collate_fn": "batches come collated; apply the function to each in your loop",
}


def whole(name: str, value: Any, least: int = 0, most: int = 2**64 - 1) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if number > most:
        raise UsageError(f"{name} must be at most {most}, not {value!r}")
    return number


def flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def texts(name: str, given: Any) -> list[str]:
    """One string or path, or several."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | os.PathLike)
    try:
        values = [os.fsdecode(value) for value in (given if several else [given])]
        "".join(values).encode()
    except (TypeError, UnicodeError):
        raise UsageError(f"{name} must be UTF-8 text or a path, or a list of those, not {given!r}") from None
    return values


def keywords(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """One pair for each value of each dataset or cache option."""
    known = _native.keywords()
    pairs = []
    for name, given in options.items():
        if name not in known:
            hint = _NOT_NEEDED.get(name) or f"the dataset and cache options are {', '.join(sorted(known))}"
            raise UsageError(f"Loader has no argument `{name}`\nhint: {hint}")
        if isinstance(given, Mapping):
            values = [f"{key}={value}" for key, each in given.items() for value in _spelled(name, each)]
        else:
            values = [] if given is None else _spelled(name, given)
        pairs += [(name, value) for value in values]
    return pairs


def _spelled(name: str, given: Any) -> list[str]:
    if isinstance(given, float):
        return [f"{given:f}".rstrip("0").rstrip(".")]
    if hasattr(given, "__index__"):
        return [str(int(given))]
    return texts(name, given)


def tokenizer(given: Any, options: dict[str, Any]) -> list[tuple[str, bytes]]:
    """Puts a name or path among `options`. A live tokenizer is returned as files."""
    if given is None or isinstance(given, str | os.PathLike):
        options["tokenizer"] = given
        return []
    backend = getattr(given, "backend_tokenizer", given)
    if not hasattr(backend, "to_str"):
        raise UsageError(
            f"tokenizer must be a name, a path or a fast tokenizer, not a {type(given).__name__}\n"
            "hint: load it with AutoTokenizer.from_pretrained(name, use_fast=True)"
        )
    # A call with truncation or padding leaves those set, which would change the fingerprint from run to run.
    if backend.truncation or backend.padding:
        backend = type(backend).from_str(backend.to_str())
        backend.no_truncation()
        backend.no_padding()
    if options.get("eos_id") is None:
        options["eos_id"] = getattr(given, "eos_token_id", None)
    return [("tokenizer.json", backend.to_str().encode())]
