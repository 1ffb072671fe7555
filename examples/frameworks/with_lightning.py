"""shardfeed run fashion-mnist -- python examples/frameworks/with_lightning.py"""

import lightning
import torch

import shardfeed


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(28 * 28, 10)

    def train_dataloader(self) -> shardfeed.Loader:
        return shardfeed.Loader(batch_size=64, shuffle=True, transforms={"image": shardfeed.Normalize()})

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        loss = torch.nn.functional.cross_entropy(self.layer(batch["image"].flatten(1)), batch["label"])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(max_epochs=1, devices=2, strategy="ddp", logger=False)
trainer.fit(Classifier())
print("loss", trainer.callback_metrics["loss"].item())
