"""One rank of the Lightning test."""

import json
import os
import runpy
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shardfeed


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch["index"].tolist())
        return (self.weight * batch["label"]).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(checkpoint=None, callbacks=()):
    options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks)}
    trainer = lightning.Trainer(max_epochs=3, devices=2, strategy="ddp", callbacks=list(callbacks), **options)
    model = Recorder()
    trainer.fit(model, shardfeed.Loader(batch_size=4, shuffle=True, index=True), ckpt_path=checkpoint)
    return model.seen


every = [ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1)]
found = {"whole": fit(callbacks=[*every, ModelCheckpoint("saved", "{epoch}", save_top_k=-1)])}
found |= {name: fit(f"saved/{name}.ckpt") for name in ("step=5", "step=13", "step=17", "epoch=0")}
found["example loss"] = (
    runpy.run_path(f"{os.environ['EXAMPLES']}/with_lightning.py")["trainer"].callback_metrics["loss"].item()
)
Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(found))
