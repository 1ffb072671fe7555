"""A source with options of its own."""

import os
from collections.abc import Sequence
from typing import Any

from shardfeed import _arguments, _native, _rows
from shardfeed._errors import UsageError

Location = str | os.PathLike[str]
_PACKING = {"seq_len", "packing", "overlong"}
# Where a source has the first for itself, the Loader's value of the second was not meant for it.
_COMPANIONS = {"tokenizer": "eos_id", "text_column": "text_pair"}


class Source:
    """A source with a split or dataset options of its own, which win over the Loader's. It is hashable.

    Args:
        source: A preset, URL, file, folder, glob or manifest, or a list of URLs or files.
        split: The split to read, or a slice of its rows. The default is the Loader's.
        **options: Dataset options, such as `where`, `text_column` and `tokenizer`. None takes the Loader's away.
    """

    def __init__(self, source: Location | Sequence[Location], split: str | None = None, **options: Any) -> None:
        self._names = tuple(_arguments.texts("source", source))
        if not (self._names and all(self._names)):
            raise UsageError(f"source is empty: {_arguments.shown(source)}")
        self._split = None if split is None else _rows.split(split)
        shared = sorted(options.keys() & (set(_native.keywords()) - set(_native.dataset_keywords()) | _PACKING))
        if shared:
            raise UsageError(f"`{shared[0]}` is for all of a Loader's sources together\nhint: give it to the Loader")
        own = {*options, *(other for name, other in _COMPANIONS.items() if name in options)}
        files = _arguments.tokenizer(options.pop("tokenizer"), options) if "tokenizer" in options else None
        self._tokenizer_files = None if files is None else tuple(files)
        self._keywords = tuple(sorted(_arguments.keywords(Source, options), key=lambda pair: pair[0]))
        self._own_options = frozenset({*own, *options})

    def _identity(self) -> tuple[object, ...]:
        return self._names, self._split, self._keywords, self._own_options, self._tokenizer_files

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        split = [] if self._split is None else [f"split={self._split!r}"]
        options = [f"{name}={_native.redact(value)!r:.200}" for name, value in self._keywords]
        more = f" and {len(self._names) - 1} more" if len(self._names) > 1 else ""
        return f"shardfeed.Source({', '.join([repr(_native.redact(self._names[0])) + more, *split, *options])})"


def as_source(given: Any) -> Source:
    return given if isinstance(given, Source) else Source(given)
