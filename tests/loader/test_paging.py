"""Batches from tables that keep leaving the memory."""

import ctypes
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import data

import shardfeed

PAGE_OUT = 21


def push_tables_out_of_memory(folder):
    mappings = [line for line in Path("/proc/self/maps").read_text().splitlines() if f"{folder}/tables-v1" in line]
    assert mappings
    for line in mappings:
        with open(line.split()[-1], "rb") as table:
            os.fsync(table.fileno())
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), PAGE_OUT)


@pytest.mark.parametrize("options", [{}, {"seq_len": 64}, {"padding": "longest", "pad_id": 0}], ids=str)
def test_they_equal_those_from_memory(tmp_path, cache_dir, options):
    rows = [
        row | {"ids": [row["id"]] * (row["id"] % 50), "file": {"bytes": data.noise(row["id"] % 900), "n": 1}}
        for row in data.documents(4000)
    ]
    pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "rows.parquet")
    if options:
        options = options | {"tokenizer": data.write_all(tmp_path / "tokenizer", data.tokenizer_files())}

    def epoch(between_batches):
        with shardfeed.Loader(source, batch_size=16, shuffle=True, format="arrow", **options) as loader:
            for step, batch in enumerate(loader):
                yield pa.record_batch(batch).to_pydict()
                if step % 20 == 0:
                    between_batches()

    assert list(epoch(lambda: push_tables_out_of_memory(cache_dir))) == list(epoch(lambda: None))
