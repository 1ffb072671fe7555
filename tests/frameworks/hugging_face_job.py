"""One rank of the Trainer and Accelerate tests. They share a launch, because the imports take most of the time."""

import json
import os
import runpy
import warnings
from pathlib import Path

import torch
import transformers
from accelerate import Accelerator

import shardfeed
from shardfeed.integrations.accelerate import prepare
from shardfeed.integrations.transformers import Trainer

# On several CPU ranks, transformers 4.57 loads its optimizer onto "cpu:0", which torch does not know.
torch.serialization.register_package(11, lambda _: None, lambda storage, place: storage if place == "cpu:0" else None)


def loader(batch_size=4, **options):
    return shardfeed.Loader(batch_size=batch_size, index=True, columns="label", **options)


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, index, labels):
        self.seen.append(index.tolist())
        return {"loss": (self.weight * labels).mean(), "logits": index}


def trainer(folder, accumulation=2, shuffle=True, prepare_batch=None, **options):
    arguments = {"num_train_epochs": 2, "save_steps": 1, "gradient_accumulation_steps": accumulation, "use_cpu": True}
    arguments |= {"ddp_backend": "gloo", "report_to": [], "disable_tqdm": True}
    more = {"prepare_batch": prepare_batch} if prepare_batch else {}
    data = loader(shuffle=shuffle, **options)
    return Trainer(Recorder(), transformers.TrainingArguments(folder, **arguments), train_dataset=data, **more)


def expand(batch):
    """Makes none, one or two features of each row."""
    index = batch["index"].repeat_interleave(batch["index"] % 3)
    return {"index": index, "labels": index}


def index_as_label(batch):
    return {"index": batch["index"], "labels": batch["index"]}


def train(folder, checkpoint=None, **options):
    run = trainer(folder, **options)
    try:
        run.train(checkpoint)
    except shardfeed.UsageError as error:
        return str(error)
    torch.distributed.barrier()
    return run.model.seen


found = {"version": transformers.__version__, "trainer": train("whole")}
found["trainer resumed"] = {step: train("resumed", f"whole/checkpoint-{step}") for step in (3, 7, 9)}
found["other step size"] = train("resumed", "whole/checkpoint-3", accumulation=1)
found["other seed"] = train("resumed", "whole/checkpoint-3", seed=1)
found["predicted"] = [trainer("unused").predict(loader(size)).predictions.tolist() for size in (4, 10)]
found["expanded"] = trainer("unused", prepare_batch=expand).predict(loader(10)).predictions.tolist()
found["mean index"] = trainer("unused", prepare_batch=index_as_label).evaluate(loader(7))["eval_loss"]
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    train("in order", shuffle=False)
found["warnings"] = " ".join(str(warning.message) for warning in caught)

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=5)
prepared, found["accelerate"], found["synced"] = prepare(accelerator, loader(shuffle=True)), [], []
for _ in range(2):
    for batch in prepared:
        with accelerator.accumulate():
            found["synced"].append(accelerator.sync_gradients)
        found["accelerate"].append(prepared.gather(batch["index"]).tolist())
        if len(found["accelerate"]) == 17:
            accelerator.save_state("saved")
accelerator.wait_for_everyone()
accelerator = Accelerator(cpu=True)
prepared = prepare(accelerator, loader(shuffle=True))
accelerator.load_state("saved")
found["accelerate resumed"] = [prepared.gather(batch["index"]).tolist() for batch in prepared]

streamed = {"source": os.environ["SHARDS"], "shuffle": shardfeed.Streamed(1, 2), "batch_size": 4, "columns": "id"}


def train_streamed(folder, checkpoint=None):
    arguments = {"max_steps": 9, "save_steps": 6, "use_cpu": True, "ddp_backend": "gloo", "report_to": []}
    run = Trainer(
        Recorder(),
        transformers.TrainingArguments(folder, per_device_train_batch_size=4, disable_tqdm=True, **arguments),
        train_dataset=shardfeed.Loader(**streamed),
        prepare_batch=lambda batch: {"index": batch["id"], "labels": batch["id"]},
    )
    run.train(checkpoint)
    torch.distributed.barrier()
    return run.model.seen


with warnings.catch_warnings():
    # The lanes of both ranks must have reached the checkpoint, which one of them writes.
    warnings.filterwarnings("error", "Streamed has no hints")
    found["streamed"] = [train_streamed("streamed"), train_streamed("resumed", "streamed/checkpoint-6")]

examples = Path(os.environ["EXAMPLES"])
found["example losses"] = [
    runpy.run_path(examples / "with_trainer.py")["trainer"].state.log_history[-1]["train_loss"],
    runpy.run_path(examples / "with_accelerate.py")["loss"].item(),
]
Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(found))
torch.distributed.destroy_process_group()
