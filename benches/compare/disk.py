"""Shuffled batches that must come from the disk, beside what the disk gives for reads of that size."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import numpy as np

from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import SHARDFEED, Inputs, run

SHARDS, ROWS, ROW_BYTES, BATCH = 8, 8192, 16384, 64
BLOCK, QUEUE = 1 << 20, 16
MEMORY_ALLOWED, STEPS = 384 << 20, 200


def prefetched(inputs: Inputs) -> tuple[Path, Path]:
    """A manifest, and a cache with its tables."""
    folder = inputs.work / "disk"
    if not folder.exists():
        (folder / "data").mkdir(parents=True)
        for at in range(SHARDS):
            np.save(
                folder / f"data/{at}.npy", np.random.default_rng(at).integers(256, size=(ROWS, ROW_BYTES), dtype="u1")
            )
        run(SHARDFEED, "prefetch", folder / "data", "--cache-dir", folder / "cache", "-o", folder / "manifest.json")
        os.sync()
    return folder / "manifest.json", folder / "cache"


def drop_pages(cache: Path) -> None:
    for table in cache.glob("tables-v1/*"):
        with table.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def memory_limit(limit: int) -> Iterator[None]:
    """Moves this process into a cgroup below its own. That needs root, and version 1 of cgroups."""
    (own,) = (line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().split() if ":memory:" in line)
    parent = Path(f"/sys/fs/cgroup/memory{own}")
    (group := parent / f"shardfeed-bench-{os.getpid()}").mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit))
        (group / "cgroup.procs").write_text("0")
        yield
    finally:
        (parent / "cgroup.procs").write_text("0")
        group.rmdir()


def cold_epoch(inputs: Inputs) -> Iterator[Trial]:
    import shardfeed

    manifest, cache = prefetched(inputs)

    def work(_: bool) -> tuple[float, None]:
        with shardfeed.Loader(manifest, batch_size=BATCH, shuffle=True, format="numpy", cache_dir=cache) as loader:
            return sum(array.nbytes for batch in loader for array in batch.values()), None

    yield Trial(work, lambda: drop_pages(cache))


def beyond_memory(inputs: Inputs) -> Iterator[Trial]:
    import shardfeed

    manifest, cache = prefetched(inputs)
    drop_pages(cache)
    options = {"batch_size": BATCH, "shuffle": True, "format": "numpy", "cache_dir": cache}
    with memory_limit(MEMORY_ALLOWED), shardfeed.Loader(manifest, **options) as loader:
        batches = (batch for _ in count() for batch in loader)
        yield Trial(lambda _: (sum(array.nbytes for batch in islice(batches, STEPS) for array in batch.values()), None))


def direct_reads(inputs: Inputs, size: int, reads: int) -> Iterator[Trial]:
    files = [os.open(table, os.O_RDONLY | os.O_DIRECT) for table in prefetched(inputs)[1].glob("tables-v1/*")]
    places = [(file, at) for file in files for at in range(0, ROWS * ROW_BYTES, size)]
    rng = np.random.default_rng(0)

    def read(numbers: list[int]) -> int:
        buffer = mmap.mmap(-1, size)
        return sum(os.preadv(places[number][0], [buffer], places[number][1]) for number in numbers)

    def shares() -> list[list[int]]:
        return [share.tolist() for share in np.array_split(rng.permutation(len(places))[:reads], QUEUE)]

    with ThreadPoolExecutor(QUEUE) as pool:
        yield Trial(lambda _: (sum(pool.map(read, shares())), None))


def cold_suite() -> Suite:
    reads = {"size": BLOCK, "reads": SHARDS * ROWS * ROW_BYTES // BLOCK}
    return Suite(
        "A cold page cache",
        f"Opening 1 GiB of tables that are not in memory, and one shuffled epoch of their rows of 16 KiB. A block of "
        f"1 MiB is read and checked at its first use. The limit is random direct reads of that size, {QUEUE} at once.",
        "B",
        [Contender("shardfeed", "ours", cold_epoch), Contender("the disk, 1 MiB reads", "limit", direct_reads, reads)],
        [Ratio("shardfeed", "the disk")],
    )


def beyond_memory_suite() -> Suite:
    reads = {"size": ROW_BYTES, "reads": STEPS * BATCH}
    return Suite(
        "Data larger than memory",
        f"Shuffled batches from the same tables, in a cgroup of {MEMORY_ALLOWED >> 20} MiB, so about a third of the "
        f"rows are in memory. The limit is random direct reads of a row's size, {QUEUE} at once. It needs root and "
        "cgroups v1.",
        "B",
        [
            Contender("shardfeed", "ours", beyond_memory),
            Contender("the disk, 16 KiB reads", "limit", direct_reads, reads),
        ],
        [Ratio("shardfeed", "the disk")],
    )
