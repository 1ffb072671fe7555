"""Trains with ZeRO stage 2 on CPUs. It saves after five steps, and a second run goes on from there."""

import json
import os
from pathlib import Path

import deepspeed
import torch

import shardfeed

# It would compile this for a minute, and gloo does the same work.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 2}, "zero_allow_untested_optimizer": True}
model = torch.nn.Linear(28 * 28, 10)
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), 0.1), config=config)
loader = shardfeed.Loader(batch_size=4, shuffle=True, index=True)
is_resumed = os.path.exists("checkpoint")
if is_resumed:
    loader.load_state_dict(engine.load_checkpoint("checkpoint")[1]["loader"])
seen = []
for step, batch in enumerate(loader, 1):
    engine.backward(torch.nn.functional.cross_entropy(engine(batch["image"].flatten(1) / 255), batch["label"]))
    engine.step()
    seen += batch["index"][: loader.valid_rows].tolist()
    if step == 5 and not is_resumed:
        engine.save_checkpoint("checkpoint", client_state={"loader": loader.state_dict()})
        break
Path(f"rank-{engine.global_rank}.json").write_text(json.dumps(seen))
