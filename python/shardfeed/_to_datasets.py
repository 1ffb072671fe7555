"""Lays a `datasets.Dataset` over the mapped tables."""

import hashlib
from typing import Any

import datasets
import pyarrow as pa
from datasets.table import InMemoryTable

from shardfeed import _native
from shardfeed._config import LoaderConfig


def over_tables(session: _native.Session, config: LoaderConfig) -> Any:
    blocks = []
    rows = 0
    while rows < session.stored_samples():
        blocks.append(session.read_block(rows))
        rows += blocks[-1].num_rows
    table = pa.Table.from_batches(blocks, session.arrow_schema())
    table = pa.table({name: _known(column) for name, column in zip(table.column_names, table.columns, strict=True)})
    features = datasets.Features.from_arrow_schema(table.schema)
    for name, classes in session.classes():
        if name in features and table.schema.field(name).type == pa.int64():
            features[name] = datasets.ClassLabel(names=classes)
    # Without one, `datasets` would hash all the rows.
    fingerprint = hashlib.sha256(repr((session.fingerprint(), config)).encode()).hexdigest()[:16]
    return datasets.Dataset(InMemoryTable(table), datasets.DatasetInfo(features=features), fingerprint=fingerprint)


def _known(column: Any) -> Any:
    """Of Arrow's extension types, `datasets` knows at most JSON."""
    kind = column.type
    if not isinstance(kind, pa.BaseExtensionType) or (
        kind.extension_name == "arrow.json" and hasattr(datasets, "Json")
    ):
        return column
    return pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
