"""The Dataset: random access, for whatever expects a map-style dataset."""

import copy
import dataclasses
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from shardfeed import _native, _pipelines, _rows, _text
from shardfeed._arguments import flag, whole
from shardfeed._categories import open_with_codes
from shardfeed._config import LoaderConfig
from shardfeed._described import Described
from shardfeed._errors import IntegrityError, UsageError, need
from shardfeed._mix import Mix
from shardfeed._opening import Opening
from shardfeed._order import order_config
from shardfeed._output import Output
from shardfeed._source import Location, Source
from shardfeed._user import arrays, exceptions
from shardfeed._user.code import UserCode
from shardfeed._user.progress import Progress
from shardfeed._user.work import Task, Work

if TYPE_CHECKING:
    from typing_extensions import Self

_SAMPLES_AT_ONCE = 64


class _Open(NamedTuple):
    process: int
    session: _native.Session
    work: Work


class Dataset(Described):
    """A map-style dataset: `data[i]` is a dict, and `len(data)` counts the samples. Order and resuming are yours.

    A list of numbers or a slice gives a batch, and a column's name gives that column. It pickles small, and each
    process that uses it maps the same tables. Its random steps draw from the global generator of its `format`.

    Its arguments mean what they do for a `Loader`.
    """

    def __init__(
        self,
        source: Location | Sequence[Location] | Source | None = None,
        split: str = "train",
        columns: str | Sequence[str] | None = None,
        *,
        indices: Iterable[int] | None = None,
        format: Literal["torch", "numpy"] = "torch",
        transforms: _pipelines.Transforms | None = None,
        tokenizer: Any = None,
        seq_len: int | None = None,
        packing: Literal["concat", "best_fit"] | None = None,
        tail: Literal["drop", "pad"] | None = None,
        overlong: Literal["truncate", "split", "drop"] | None = None,
        padding: Literal["max_length"] | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: Literal["left", "right"] | None = None,
        pad_id: int | None = None,
        position_ids: bool = False,
        index: bool = False,
        socket: Location | None = None,
        **options: Any,
    ) -> None:
        if isinstance(source, Mix):
            raise UsageError(
                "a Mix is an order, and a Dataset has none\nhint: give it to a Loader, or use ConcatDataset"
            )
        if format not in ("torch", "numpy"):
            raise UsageError(
                f'a Dataset\'s format is "torch" or "numpy", not {format!r}\nhint: to_datasets() has Arrow'
            )
        pipelines, self._tails = _pipelines.describe(transforms)
        self._format = format
        self._output().check(pipelines)
        text = _text.config(
            tokenizer, seq_len, packing, tail, overlong, padding, pad_to_multiple_of, padding_side, pad_id, False
        )
        if text["padding"] == "longest":
            raise UsageError(
                'a Dataset has no batch to be the longest of\nhint: use padding="max_length", a collator, or a Loader'
            )
        config: LoaderConfig = {
            "text": text,
            "split": _rows.split(split),
            "own_splits": [],
            "batch_size": 1,
            "order": order_config(False, 0, None),
            "drop_last": False,
            "seq_len": None if seq_len is None else whole("seq_len", seq_len, 1),
            **_rows.columns(columns, flag("index", index), flag("position_ids", position_ids), seq_len is not None),
            "form": "tensors",
            "resident": False,
            "random_access": True,
            "channels_last": False,
            "transforms": list(pipelines.items()),
        }
        sources = None if source is None else [source]
        opening = Opening.of(Dataset, sources, tokenizer, socket, options, config).with_absolute_paths()
        self._indices = _rows.indices(indices)
        output = self._output()
        self._opening, session = open_with_codes(opening, output, self._indices)
        self._open: _Open | None = _Open(os.getpid(), session, output.work(self._opening.config))
        self._fingerprint = self._open.session.fingerprint()
        self._len = self._open.session.samples()
        self._describe(self._open.session, self._tails)

    def _output(self) -> Output:
        return Output(self._format, None, False, None, UserCode(self._tails))

    def _open_here(self) -> _Open:
        output = self._output()
        return _Open(os.getpid(), self._opening.open(output, self._indices), output.work(self._opening.config))

    def _opened(self) -> _Open:
        if self._open is None or self._open.process != os.getpid():
            opened = self._open_here()
            self._require_same_data(opened.session)
            self._open = opened
        return self._open

    def _require_same_data(self, session: _native.Session) -> None:
        if session.fingerprint() != self._fingerprint:
            raise IntegrityError(
                "the data has changed since this Dataset was made\n"
                "hint: make it again, or pin the data with `shardfeed prefetch SOURCE -o FILE` and open that"
            )

    @property
    def fingerprint(self) -> str:
        """As a Loader's."""
        return self._fingerprint

    def __len__(self) -> int:
        return self._len

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._column(key)
        if isinstance(key, slice):
            key = range(self._len)[key]
        if not isinstance(key, Iterable) or getattr(key, "ndim", 1) == 0:
            return self._samples_at([key])[0]
        return {name: self._joined(values) for name, values in self._take(key).items()}

    def __getitems__(self, keys: Iterable[int]) -> list[dict[str, Any]]:
        """The samples of a batch, gathered together. torch's DataLoader calls it."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[key] for key in keys]
        return self._samples_at(keys)

    def _samples_at(self, keys: Iterable[int]) -> list[dict[str, Any]]:
        columns = self._take(keys)
        samples: list[dict[str, Any]] = [{} for _ in range(len(next(iter(columns.values()), ())))]
        for name, column in columns.items():
            for sample, value in zip(samples, arrays.samples_of(column), strict=True):
                sample[name] = value
        return samples

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for numbers in self._chunks():
            yield from self.__getitems__(numbers)

    def _chunks(self) -> Iterator[range]:
        return (range(self._len)[start : start + _SAMPLES_AT_ONCE] for start in range(0, self._len, _SAMPLES_AT_ONCE))

    def _column(self, name: str) -> Any:
        if name not in self._schema:
            raise KeyError(f"there is no column `{name}`; the columns are: {', '.join(self._schema)}")
        transforms = dict(self._opening.config["transforms"])
        made = {column + ending for column in transforms for ending in ("", "_length", "_broken")}
        if transforms and name not in made:
            with self._without_transforms() as plain:
                return plain._column(name)
        return self._joined(
            [each for numbers in self._chunks() for each in arrays.samples_of(self._take(numbers)[name])]
        )

    def _without_transforms(self) -> "Self":
        config = self._opening.config
        inputs = {name: [steps["input"]] for name, steps in config["transforms"] if steps["input"]}
        inputs |= {name: steps["stack"]["columns"] for name, steps in config["transforms"] if steps["stack"]}
        added = {f"{name}_length" for name, steps in config["transforms"] if steps["audio"]}
        added |= {f"{name}_broken" for name, steps in config["transforms"] if steps["audio"]}
        listed = config["columns"] and [name for name in [*config["columns"], *inputs] if name not in added]
        stored = listed and list(dict.fromkeys(each for name in listed for each in inputs.get(name, [name])))
        plain = copy.copy(self)
        plain._tails = []
        plain._opening = dataclasses.replace(self._opening, config={**config, "columns": stored, "transforms": []})
        return plain

    def _joined(self, values: Any) -> Any:
        return arrays.stack(values, self._format, False) if isinstance(values, list) else values

    def _samples(self, keys: Iterable[int]) -> list[int]:
        given = keys.tolist() if hasattr(keys, "tolist") else list(keys)
        kinds = set(map(type, given))
        if bool in kinds:
            raise UsageError("a Dataset takes sample numbers, not a mask\nhint: pass np.flatnonzero(mask)")
        if str in kinds:
            raise UsageError("a Dataset takes sample numbers, or one column's name\nhint: choose several with columns=")
        numbers: list[int] = given if kinds == {int} else list(map(operator.index, given))
        if numbers and not 0 <= min(numbers) <= max(numbers) < self._len:
            if beyond := [number for number in numbers if not -self._len <= number < self._len]:
                raise IndexError(f"there is no sample {beyond[0]} in a Dataset of {self._len}")
            numbers = [number % self._len for number in numbers]
        return numbers if self._indices is None else list(self._indices[numbers].tolist())

    def _take(self, keys: Iterable[int]) -> dict[str, Any]:
        samples = self._samples(keys)
        if not samples:
            return {name: [] for name in self._schema}
        _, session, work = self._opened()
        draw = self._draw() if self._opening.config["transforms"] else 0
        batch: dict[str, Any] = session.take(samples, draw)
        if self._tails:
            task = Task(batch, draw, [(0, sample, at) for at, sample in enumerate(samples)])
            progress = Progress()
            try:
                batch.update(list(work.by_sample(task, progress)))
            except Exception as error:
                if call := progress.read():
                    exceptions.note(error, f"in {work.describe(call, session)}")
                raise
        return batch

    def _draw(self) -> int:
        if self._format == "torch":
            return int(sys.modules["torch"].randint(2**62, (), device="cpu"))
        return int(np.random.randint(2**62))

    def to_datasets(self) -> Any:
        """A `datasets.Dataset` over the mapped tables, for libraries that insist on one."""
        need("datasets", "to_datasets()")
        if self._opening.config["transforms"]:
            raise UsageError(
                "to_datasets() gives the stored columns, so this Dataset's transforms would be lost\n"
                "hint: make one without transforms, and use the result's with_transform"
            )
        from shardfeed._to_datasets import over_tables

        opening = dataclasses.replace(self._opening, config={**self._opening.config, "form": "arrow"})
        session = opening.open(Output("arrow", None, False, None, UserCode([])), self._indices)
        try:
            self._require_same_data(session)
            result = over_tables(session, opening.config)
        finally:
            session.close()
        return result if self._indices is None else result.select(self._indices.astype(np.int64))

    def close(self) -> None:
        """Releases the tables and the socket. Asking for a sample opens them again."""
        if self._open is not None:
            self._open.session.close()
            self._open = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": None}

    def __repr__(self) -> str:
        return f"shardfeed.Dataset({self._len} samples of {self._schema})"
