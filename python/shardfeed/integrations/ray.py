"""A manifest as a Ray Data source, with a read task for each shard."""

import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow
import ray.data
from ray.data.block import BlockMetadata

from shardfeed import Loader, UsageError, _arguments, _native

__all__ = ["Datasource", "read"]

_ROWS_A_BLOCK = 8192


class Datasource(ray.data.Datasource):  # type: ignore[misc]
    """Each task fetches, verifies and decodes its shard in the cache of the node that it runs on.

    Args:
        manifest: The path of a manifest. Only the driver needs to see it.
        split: The split to read.
        columns: The columns to read. The default is all.
        seq_len: Packs documents into sequences of this many tokens.
        **options: A Loader's cache options, such as `cache_dir`, `mirror` and `offline`, and `packing` and `overlong`.
    """

    def __init__(
        self,
        manifest: str | os.PathLike[str],
        split: str = "train",
        columns: Sequence[str] | None = None,
        *,
        seq_len: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        _arguments.keywords(Loader, options)
        try:
            text = Path(manifest).read_bytes()
        except OSError as cause:
            hint = "write one with `shardfeed prefetch SOURCE -o FILE`"
            raise UsageError(f"cannot read the manifest `{manifest}`: {cause.strerror}\nhint: {hint}") from None
        self._shards = _native.shards(text, split)
        self._seq_len = None if seq_len is None else _arguments.whole("seq_len", seq_len, 1)
        self._options = {"split": split, "columns": columns, "seq_len": seq_len, **options}

    def get_name(self) -> str:
        return "Shardfeed"

    def estimate_inmemory_data_size(self) -> None:
        """A manifest knows only compressed sizes."""

    def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
        tasks = []
        for manifest, name, rows, tokens in self._shards:
            if self._seq_len is not None and rows != 0:
                is_best_fit = self._options.get("packing") == "best_fit"
                rows = None if tokens is None or is_best_fit else tokens // self._seq_len
            if rows != 0:
                metadata = BlockMetadata(num_rows=rows, size_bytes=None, input_files=[name], exec_stats=None)
                tasks.append(ray.data.ReadTask(functools.partial(_read_shard, manifest, self._options), metadata))
        return tasks


def _read_shard(manifest: str, options: dict[str, Any]) -> Iterator[Any]:
    with tempfile.NamedTemporaryFile("w", suffix=".manifest.json", encoding="utf-8") as file:
        file.write(manifest)
        file.flush()
        rows = max(_ROWS_A_BLOCK * 128 // max(options["seq_len"] or 0, 128), 1)
        with Loader(file.name, batch_size=rows, format="arrow", rank=0, world_size=1, **options) as loader:
            yield from (pyarrow.Table.from_batches([batch]) for batch in loader)


def read(
    manifest: str | os.PathLike[str], split: str = "train", columns: Sequence[str] | None = None, **options: Any
) -> ray.data.Dataset:
    """The split as a Ray Dataset. The arguments are those of `Datasource`."""
    source = Datasource(manifest, split, columns, **options)
    return ray.data.read_datasource(source, override_num_blocks=max(len(source.get_read_tasks()), 1))
