"""Arrow tables to files, and back through a Loader."""

import pyarrow as pa
import pyarrow.parquet as pq

import shardfeed


def read_table(source, **options):
    with shardfeed.Loader(str(source), **{"batch_size": 4096, "format": "arrow", **options}) as loader:
        table = pa.Table.from_batches(list(loader))
    table.validate(full=True)
    return table


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def ipc(table, new_writer=pa.ipc.new_file, compression=None):
    sink = pa.BufferOutputStream()
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def same(table, rows):
    """Compares by `repr`, for which 1 is not 1.0 and NaN is NaN."""
    assert repr(table.to_pylist()) == repr(rows)
