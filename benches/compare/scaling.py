"""How cost grows with ranks, rows, shards, columns and sources."""

import contextlib
import gzip
import itertools
import json
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support import data

from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import SHARDFEED, TOKENIZER, Inputs, daemon, run
from compare.preparing import into_empty_folder, prefetch

IMAGES, TENTH_OF_A_SHARD = 510_000, 35_600
RANK = """
import json, sys, shardfeed
loader = shardfeed.Loader(batch_size=64, shuffle=True, format="numpy", **json.loads(sys.argv[1]))
for _ in sys.stdin:
    print(sum(len(batch["image"]) for batch in loader), flush=True)
"""


def ranks(inputs: Inputs, count: int, each_reads_all: bool = False) -> Iterator[Trial]:
    path = inputs.work / "images-idx3-ubyte"
    if not path.exists():
        data.write(path, data.idx(np.frombuffer(data.noise(IMAGES * 784), np.uint8).reshape(-1, 28, 28)))
    with daemon(inputs, path) as socket, contextlib.ExitStack() as stack:
        processes = []
        for rank in range(count):
            seat = {
                "socket": socket,
                "rank": 0 if each_reads_all else rank,
                "world_size": 1 if each_reads_all else count,
            }
            command = ["env", f"LOCAL_WORLD_SIZE={count}", sys.executable, "-c", RANK, json.dumps(seat)]
            processes.append(stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0)))

        def epoch(_: bool) -> tuple[float, None]:
            for process in processes:
                process.stdin.write(b"\n")
            return sum(int(process.stdout.readline()) for process in processes), None

        yield Trial(epoch)


def rows(inputs: Inputs, tenths: int) -> Iterator[Trial]:
    path, lines = inputs.scratch() / "shard.json.gz", inputs.lines()
    with gzip.open(path, "wb", compresslevel=1) as shard:
        shard.writelines(itertools.islice(lines, tenths * TENTH_OF_A_SHARD))
    work, reset = prefetch(inputs, [path], TOKENIZER)
    yield Trial(lambda check: (work(check)[0], None), reset)


def shards(inputs: Inputs, count: int) -> Iterator[Trial]:
    import shardfeed

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    path = inputs.scratch() / "manifest.json"
    run(SHARDFEED, "prefetch", inputs.small_shards(count, 10), "--cache-dir", inputs.cache, "-o", path)
    with daemon(inputs, path) as socket:

        def epoch(_: bool) -> tuple[float, None]:
            with shardfeed.Loader(batch_size=64, shuffle=True, format="numpy", socket=socket) as loader:
                assert sum(len(batch["text"]) for batch in loader) == count * 10
            return count, None

        yield Trial(epoch)


def cold_epoch(inputs: Inputs, source: Any, count: int, column: str, rows: int) -> Trial:
    import shardfeed

    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    def epoch(folder: Path) -> int:
        with shardfeed.Loader(source, batch_size=50, shuffle=True, format="numpy", cache_dir=folder) as loader:
            assert sum(len(batch[column]) for batch in loader) == rows
        return count

    work, reset = into_empty_folder(inputs, epoch)
    return Trial(lambda check: (work(check)[0], None), reset)


def columns(inputs: Inputs, count: int) -> Iterator[Trial]:
    path, header = inputs.scratch() / "wide.csv", ",".join(f"c{at}" for at in range(count))
    np.savetxt(path, np.add.outer(range(500), range(count)) % 1000, "%d", ",", header=header, comments="")
    yield cold_epoch(inputs, path, count, "c0", 500)


def sources(inputs: Inputs, count: int) -> Iterator[Trial]:
    import shardfeed

    mix = shardfeed.Mix(dict.fromkeys(sorted(inputs.small_shards(count, 10).iterdir()), 1))
    yield cold_epoch(inputs, mix, count, "text", count * 10)


def ranks_suite() -> Suite:
    return Suite(
        "More ranks",
        "A shuffled epoch of 400 MB of uint8 images through one daemon, with numpy ranks that share the cores.",
        "samples",
        [
            *(Contender(f"{n} sharing an epoch", "ours", ranks, {"count": n}, alone=True) for n in (1, 8, 64)),
            Contender("8 that each read all", "ours", ranks, {"count": 8, "each_reads_all": True}, alone=True),
        ],
        [],
    )


def rows_suite() -> Suite:
    return Suite(
        "More rows",
        "One shard to GPT-2 tokens. The larger is the size of a real one, and repeats the input if that is shorter.",
        "tokens",
        [Contender(f"{n * TENTH_OF_A_SHARD:,} rows", "ours", rows, {"tenths": n}) for n in (1, 10)],
        [Ratio("356,000 rows", "35,600 rows")],
        lambda results: f"The full-size shard's anonymous memory peaks at {results[-1].anonymous / 1e6:.0f} MB.",
    )


def shards_suite() -> Suite:
    return Suite(
        "More shards",
        "Opening warm shards of 10 rows and reading a shuffled epoch, through the daemon, within 1,024 open files.",
        "shards",
        [Contender(f"{count:,} shards", "ours", shards, {"count": count}) for count in (1000, 10_000)],
        [Ratio("10,000 shards", "1,000 shards")],
    )


def columns_suite() -> Suite:
    return Suite(
        "More columns",
        "From a CSV file of 500 rows of numbers and an empty cache to the end of a shuffled epoch.",
        "columns",
        [Contender(f"{count:,} columns", "ours", columns, {"count": count}) for count in (1000, 10_000)],
        [Ratio("10,000 columns", "1,000 columns")],
    )


def sources_suite() -> Suite:
    return Suite(
        "More sources",
        "From a Mix of files of 10 rows and an empty cache to the end of a shuffled epoch, within 1,024 open files.",
        "sources",
        [Contender(f"{count:,} sources", "ours", sources, {"count": count}) for count in (100, 1000)],
        [Ratio("1,000 sources", "100 sources")],
    )
