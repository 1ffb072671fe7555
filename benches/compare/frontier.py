"""What one rank of a very large run takes to open its manifests, and to resume late in it."""

import json
import multiprocessing
import re
import time
from pathlib import Path

from support import frontier

from compare.inputs import SHARDFEED, TOKENIZER, Inputs, run
from compare.report import digits, table


def measure(folder: Path, order: str) -> list[str]:
    started = time.perf_counter()
    loader = frontier.open_loader(folder, order, cache_dir=folder / "cache")
    opened = time.perf_counter()
    frontier.seek_late(loader)
    sought = time.perf_counter()
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    state = len(json.dumps(loader.state_dict()))
    return [order, digits(opened - started), digits(sought - opened), f"{int(peak) * 1024 / 1e6:.0f}", f"{state:,}"]


def findings(inputs: Inputs) -> str:
    folder = inputs.scratch()
    options = ["--tokenizer", TOKENIZER, "--cache-dir", folder / "cache", "-o", folder / "template.json"]
    run(SHARDFEED, "prefetch", inputs.small_shards(1, 10), *options)
    frontier.write_manifests(folder, json.loads((folder / "template.json").read_text()))
    rows = [["Order", "Opening s", "Seeking s", "Peak MB", "State bytes"]]
    for order in frontier.ORDERS:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            rows.append(process.apply(measure, (folder, order)))
    method = (
        f"One of {frontier.RANKS:,} ranks, with its own engine, opens the manifests of {frontier.SOURCES} sources: "
        f"{frontier.SHARDS:,} shards and 15 trillion tokens, with a ramp and ten limits, in {frontier.LANES} lanes. It "
        "then seeks to 90%, as far as asking for its first shard."
    )
    return f"{method}\n\n{table(rows)}"
