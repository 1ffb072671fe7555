"""Iceberg tables, as pyiceberg writes them."""

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import DoubleType, LongType, StringType


def catalog(folder, warehouse=None, **properties):
    found = SqlCatalog(
        "tests", uri=f"sqlite:///{folder}/catalog.db", warehouse=warehouse or f"file://{folder}", **properties
    )
    found.create_namespace("db")
    return found


def source(table):
    return f"iceberg+{table.metadata_location}"


def rows_of(table):
    return sorted(table.scan().to_arrow().to_pylist(), key=lambda row: row["id"])


def append(table, rows):
    table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))


def evolved(catalog):
    """Its older files have swapped, dropped, narrower and missing columns, and rows that were deleted since."""
    meta = pa.struct([("url", pa.string()), ("tags", pa.list_(pa.struct([("name", pa.string())])))])
    columns = {"id": pa.int32(), "a": pa.string(), "b": pa.string(), "gone": pa.int64(), "split": pa.string()}
    table = catalog.create_table("db.evolved", pa.schema(columns | {"meta": meta}))
    with table.update_spec() as spec:
        spec.add_identity("split")

    def rows(ids, **others):
        return [{"id": at, "a": f"a{at}", "b": f"b{at}", "split": ["test", "007", None][at % 3]} | others for at in ids]

    append(table, rows(range(9), gone=5, meta={"url": "u", "tags": [{"name": "t"}]}))
    table.delete("id = 4")
    for old, new in [("a", "c"), ("b", "a"), ("c", "b"), ("split", "part"), ("meta.url", "link")]:
        with table.update_schema() as schema:
            schema.rename_column(old, new)
    with table.update_schema() as schema:
        schema.delete_column("gone")
        schema.update_column("id", LongType())
        schema.add_column(("meta", "lang"), StringType())
    with table.update_schema() as schema:
        schema.add_column("gone", DoubleType())
    append(table, rows(range(9, 12), gone=0.5, part="007", meta={"link": "v", "tags": [], "lang": "en"}))
    return table
