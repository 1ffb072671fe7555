"""FSDP2 with a distributed checkpoint, and tensor parallelism. A second run resumes the first one's checkpoint."""

import json
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import shardfeed

GLOBAL_BATCH = 12
CHECKPOINT = Path("checkpoint")


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 8), nn.ReLU(), nn.Linear(8, 10))


def train(model, loader, steps=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    seen = []
    for batch in islice(loader, steps):
        losses = nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"], reduction="none")
        # So the last, uneven step has the same gradient on any number of ranks.
        (losses[: loader.valid_rows].sum() / loader.batch_size).backward()
        optimizer.step()
        optimizer.zero_grad()
        seen += batch["index"][: loader.valid_rows].tolist()
    return seen


def make_loader(ranks, **options):
    return shardfeed.Loader(batch_size=GLOBAL_BATCH // ranks, shuffle=True, index=True, **options)


def sharded(world_size):
    model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (world_size,)))
    loader = make_loader(world_size)
    state = {"model": model.state_dict(), "loader": loader}
    if CHECKPOINT.exists():
        dcp.load(state, checkpoint_id=CHECKPOINT)
        model.load_state_dict(state["model"])
        seen = train(model, loader)
    else:
        seen = train(model, loader, steps=3)
        dcp.save({"model": model.state_dict(), "loader": loader}, checkpoint_id=CHECKPOINT)
    return {"seen": seen, "bias": model[3].bias.full_tensor().tolist()}


def tensor_parallel(world_size):
    mesh = init_device_mesh("cpu", (world_size // 2, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(make_model(), mesh["tp"], {"1": ColwiseParallel(), "3": RowwiseParallel()})
    return train(fully_shard(model, mesh=mesh["dp"]), make_loader(mesh["dp"].size(), group=mesh.get_group("dp")))


def alone():
    model = make_model()
    train(model, make_loader(1, rank=0, world_size=1))
    return model[3].bias.tolist()


dist.init_process_group("gloo")
size = dist.get_world_size()
found = {"fsdp": sharded(size)} | ({"tp": tensor_parallel(size)} if size == 4 else {"alone": alone()})
Path(f"rank-{dist.get_rank()}.json").write_text(json.dumps(found))
dist.destroy_process_group()
