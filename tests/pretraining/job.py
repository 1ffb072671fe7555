"""One rank of a pre-training job. It saves a checkpoint, trains on, and may then be killed."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

import shardfeed

order, sources, stop = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
checkpoint = Path("checkpoint.json")
saved = json.loads(checkpoint.read_text()) if checkpoint.exists() else None
mix = shardfeed.Mix(dict(zip(sources, [5, 3, 2], strict=True)))
if saved:
    mix = mix.then(dict(zip(sources, [1, 1, 4], strict=True)), at=saved["position"], ramp=200)
shuffle = getattr(shardfeed, order)(shards=1, lanes=2)
socket = f"node-{2 * rank // world_size}.socket"
loader = shardfeed.Loader(mix, columns="id", batch_size=8 // world_size, shuffle=shuffle, socket=socket)
if saved:
    loader.load_state_dict(saved["state"], lanes=saved["lanes"])


def gathered(value):
    values = [None] * world_size
    dist.all_gather_object(values, value)
    return values


seen = saved["seen"] if saved else []
for batch in loader:
    seen.append([row for rows in gathered(batch["id"]) for row in rows])
    if len(seen) == stop:
        lanes = gathered(loader.lane_state()) if order == "Streamed" else None
        if rank == 0:
            state = {"state": loader.state_dict(), "position": loader.position, "lanes": lanes, "seen": seen}
            checkpoint.write_text(json.dumps(state))
        if saved:
            break
    if len(seen) == stop + 5 and rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
