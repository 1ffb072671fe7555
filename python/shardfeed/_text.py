"""Checks the arguments that pack, pad or flatten token ids."""

from typing import Any

from shardfeed._arguments import flag, whole
from shardfeed._config import TextConfig
from shardfeed._errors import UsageError

_MAX_MULTIPLE = 2**20


def _one_of(name: str, given: Any, *choices: str) -> str | None:
    if given is not None and not (isinstance(given, str) and given in choices):
        raise UsageError(f"{name} must be {' or '.join(map(repr, choices))}, not {given!r}")
    return given


def _require(is_fine: object, message: str) -> None:
    if not is_fine:
        raise UsageError(message)


def config(
    tokenizer: Any,
    seq_len: int | None,
    packing: str | None,
    tail: str | None,
    overlong: str | None,
    padding: str | bool | None,
    pad_to_multiple_of: int | None,
    padding_side: str | None,
    pad_id: int | None,
    padding_free: bool,
) -> TextConfig:
    is_best_fit = _one_of("packing", packing, "concat", "best_fit") == "best_fit"
    tail = _one_of("tail", tail, "drop", "pad")
    overlong = _one_of("overlong", overlong, "truncate", "split", "drop")
    # transformers takes these too.
    padding = _one_of("padding", "longest" if padding is True else padding or None, "longest", "max_length")
    side = _one_of("padding_side", padding_side, "left", "right")
    is_flat = flag("padding_free", padding_free)
    _require(seq_len is not None or not (packing or tail), "packing and tail go with seq_len")
    _require(is_best_fit or not overlong, 'overlong goes with packing="best_fit"')
    _require(not (is_best_fit and tail), 'tail goes with packing="concat"; "best_fit" leaves none')
    _require(
        seq_len is None or not padding,
        "padding is for rows, and seq_len packs them into sequences\nhint: to cut each row, use max_length",
    )
    _require(not (padding and is_flat), "padding and padding_free exclude each other")
    _require(padding or side is None, "padding_side goes with padding")
    _require(padding or is_flat or pad_to_multiple_of is None, "pad_to_multiple_of goes with padding or padding_free")
    multiple = None if pad_to_multiple_of is None else whole("pad_to_multiple_of", pad_to_multiple_of, 1, _MAX_MULTIPLE)
    # A live tokenizer may have been changed since a manifest or a daemon read its files.
    if pad_id is None:
        pad_id = getattr(tokenizer, "pad_token_id", None)
    return {
        "best_fit": (overlong or "truncate") if is_best_fit else None,
        "pads_tail": tail == "pad",
        "padding": padding,
        "pad_to_multiple_of": multiple,
        "padding_side": side or getattr(tokenizer, "padding_side", None),
        "pad_id": None if pad_id is None else whole("pad_id", pad_id, 0, 2**32 - 1),
        "padding_free": is_flat,
    }
