"""How well windows mix, beside a global shuffle. The figures are counts, and the same on any machine."""

import numpy as np
from support import data

import shardfeed
from compare.inputs import Inputs

SHARDS, ROWS, BATCH = 1024, 1000, 512
METHOD = (
    f"One epoch of {SHARDS:,} shards of {ROWS:,} rows, with a global batch of {BATCH}. Each shard is given one of ten "
    "classes, as if the data were sorted. The drift is the share of a step's samples that would have to change class "
    "for the step to have the dataset's own proportions, averaged over the steps."
)


def table(inputs: Inputs) -> list[list[str]]:
    folder = data.write_all(inputs.scratch(), {f"{at:04}.txt": f"{at}\n" * ROWS for at in range(SHARDS)})
    orders = [False, *(shardfeed.Windowed(*each) for each in [(4, 1), (16, 1), (64, 1), (4, 16), (8, 64)]), True]
    rows = [["`shuffle=`", "Shards in a step", "Drift"]]
    for order in orders:
        options = {"columns": "index", "index": True, "format": "numpy", "cache_dir": inputs.cache}
        with shardfeed.Loader(folder, batch_size=BATCH, shuffle=order, **options) as loader:
            steps = [batch["index"] // ROWS for batch in loader]
        drifts = [np.abs(np.bincount(step * 10 // SHARDS, minlength=10) / len(step) - 0.1).sum() / 2 for step in steps]
        rows.append([f"`{order}`", f"{np.mean([len(set(step)) for step in steps]):.0f}", f"{np.mean(drifts):.0%}"])
    return rows
