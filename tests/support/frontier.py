"""Manifests of a run far larger than any test could hold: only their counts are real to a Loader."""

import json
import random

import shardfeed
from support import data

SOURCES, SHARDS, TOKENS, RANKS, LANES, SEQ_LEN = 100, 100_000, 15 * 10**12, 4096, 512, 4096
ORDERS = {"global": True, "Windowed": shardfeed.Windowed(2, LANES), "Streamed": shardfeed.Streamed(2, LANES)}


def write_manifests(folder, template):
    """`template` is a real manifest of tokenised text, whose files are replaced."""
    rng = random.Random(0)
    for source in range(SOURCES):
        files = []
        for shard in range(SHARDS // SOURCES):
            tokens = int(TOKENS / SHARDS * rng.uniform(0.5, 1.5))
            name = f"train-{shard:05}.json.gz"
            counts = {"rows": tokens // 500, "tokens": tokens, "url": f"https://data.invalid/{source}/{name}"}
            files.append({"name": name, "size": 2 * tokens, "sha256": rng.randbytes(32).hex(), **counts})
        split = {"schema": template["splits"]["train"]["schema"], "files": files}
        manifest = template | {"source": f"https://data.invalid/{source}/", "splits": {"train": split}}
        data.write(folder / f"{source}.json", json.dumps(manifest, indent=2))


def open_loader(folder, order, **options):
    """One rank's, with a ramp to new weights at 80% and a limit on every tenth source."""
    paths = [folder / f"{source}.json" for source in range(SOURCES)]
    first, last = ({path: 1 + at % modulus for at, path in enumerate(paths)} for modulus in (7, 3))
    mix = shardfeed.Mix(first, max_passes=dict.fromkeys(paths[::10], 1))
    mix = mix.then(last, at_tokens=TOKENS * 8 // 10, ramp_tokens=TOKENS // 20)
    ranks = {"rank": RANKS // 3, "world_size": RANKS, "batch_size": 1}
    return shardfeed.Loader(
        mix, seq_len=SEQ_LEN, shuffle=ORDERS[order], format="numpy", offline=True, **ranks, **options
    )


def seek_late(loader):
    """Goes to 90%, as far as asking for the first shard there. Returns the error that names it."""
    loader.seek(TOKENS * 9 // 10 // SEQ_LEN // RANKS)
    try:
        next(iter(loader))
    except shardfeed.OfflineError as error:
        return str(error)
    raise AssertionError("a batch came from files that do not exist")
