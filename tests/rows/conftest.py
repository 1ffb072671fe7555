"""Writes one table in each format, and reads back which rows a Loader keeps."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
from loader.conftest import daemon_socket, either, make, numbered, socket, tokenizer  # noqa: F401
from support import data


@pytest.fixture
def write(tmp_path):
    """The name's extension chooses the format."""

    def write_table(name, rows, **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".jsonl":
            return data.write(path, data.jsonl(rows if isinstance(rows, list) else rows.to_pylist()))
        writers = {".csv": pa.csv.write_csv, ".parquet": pa.parquet.write_table, ".arrow": pa.feather.write_feather}
        writers[path.suffix](pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, path, **options)
        return path

    return write_table


@pytest.fixture
def ids():
    return lambda source, **options: [row["id"] for row in data.read_rows(source, **{"columns": "id"} | options)]
