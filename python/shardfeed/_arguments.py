"""Checks a Loader's arguments, and spells them as the engine takes them."""

import difflib
import inspect
import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from shardfeed import _native
from shardfeed._errors import UsageError

# What users of torch's DataLoader and of `datasets` reach for.
_ELSEWHERE = {
    "transform": 'name the column: transforms={"image": [shardfeed.DecodeImage(), your_transform]}',
    "target_transform": 'name the column: transforms={"label": your_function}',
    "collate_fn": "batches come collated, as a dict; map=your_function is called on each",
    "sampler": "a Loader gives each rank its share by itself; use shuffle=True, and indices= for a subset or weights",
    "batch_sampler": "use batch_size, and indices= for an order of your own",
    "pin_memory": 'device="cuda" gathers into page-locked memory and copies ahead',
    "persistent_workers": "leave it out: workers last as long as their Loader",
    "prefetch_factor": "leave it out: a Loader works ahead by itself",
    "worker_init_fn": "leave it out: the global generators are seeded before each call of a callable",
    "generator": "use seed=",
    "filter": 'use where="score >= 0.5", or indices=',
    "test_size": 'use holdout={"test": 0.1}',
    "truncation": "max_length=N cuts each text",
    "assistant_only_loss": 'task="sft" does so; loss_on="all" does not',
    "completion_only_loss": 'task="sft" does so; loss_on="all" does not',
    "group_by_length": "use shuffle=shardfeed.ByLength()",
    "train": 'use split="train" or split="test"',
}
_OF_A_LOADER = (
    "batch_size",
    "shuffle",
    "seed",
    "drop_last",
    "device",
    "map",
    "map_on_device",
    "num_workers",
    "padding_free",
    "transforms",
    "rank",
    "world_size",
    "group",
)
_TOKENIZER_SETTINGS = ("chat_template", "model_input_names", "padding_side", "truncation_side")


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


def shown(given: Any) -> str:
    """Its repr for an error, without any secret of the URLs in it."""
    return re.sub(r"\w+://[^\s'\"]+", lambda url: _native.redact(url[0]), repr(given))[:200]


def texts(name: str, given: Any) -> list[str]:
    """One string or path, or several."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | os.PathLike)
    try:
        values = [os.fsdecode(value) for value in (given if several else [given])]
        "".join(values).encode()
    except (TypeError, UnicodeError):
        raise UsageError(f"{name} must be UTF-8 text or a path, or a list of those, not {shown(given)}") from None
    return values


def _no_such_argument(owner: Callable[..., object], name: str) -> UsageError:
    options = sorted(_native.keywords())
    near = difflib.get_close_matches(name, [*inspect.signature(owner).parameters, *options], 1, 0.75)
    if owner.__name__ == "Source" and name in _OF_A_LOADER:
        hint = "give it to the Loader"
    elif name in _OF_A_LOADER:
        hint = "a Dataset gives single samples; shardfeed.Loader and torch's DataLoader make batches"
    elif name in _ELSEWHERE:
        hint = _ELSEWHERE[name]
    else:
        hint = f"did you mean `{near[0]}`?" if near else f"the dataset and cache options are {', '.join(options)}"
    return UsageError(f"{owner.__name__} has no argument `{name}`\nhint: {hint}")


def keywords(owner: Callable[..., object], options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """One pair for each value of each dataset or cache option."""
    known = _native.keywords()
    pairs = []
    for name, given in options.items():
        if name not in known:
            raise _no_such_argument(owner, name)
        if name == "where" and not isinstance(given, str | None):
            raise UsageError(
                f'where must be SQL, such as "score >= 0.5", not {given!r:.200}\n'
                "hint: to choose rows in Python, pass their numbers as indices="
            )
        if name == "chat_template_kwargs" and isinstance(given, Mapping):
            values = [_as_json(name, given)]
        elif isinstance(given, Mapping):
            values = [f"{key}={value}" for key, each in given.items() for value in spelled(name, each)]
        else:
            values = [] if given is None else spelled(name, given)
        pairs += [(name, value) for value in values]
    return pairs


def _as_json(name: str, given: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(given), allow_nan=False)
    except (TypeError, ValueError) as cause:
        raise UsageError(f"{name} must hold only what JSON can: {cause}") from None


def spelled(name: str, given: Any) -> list[str]:
    if isinstance(given, float):
        return [f"{Decimal(repr(float(given))).normalize():f}"]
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
    stated = {name: getattr(given, name) for name in _TOKENIZER_SETTINGS if hasattr(given, name)}
    stated |= getattr(given, "special_tokens_map", {})
    config = [("tokenizer_config.json", json.dumps(stated, default=str).encode())] if stated else []
    return [("tokenizer.json", backend.to_str().encode()), *config]
