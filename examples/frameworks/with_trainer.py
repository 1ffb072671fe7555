"""shardfeed run fashion-mnist -- torchrun --standalone --nproc-per-node 2 examples/frameworks/with_trainer.py"""

import torch
from transformers import ResNetConfig, ResNetForImageClassification, TrainingArguments

import shardfeed
from shardfeed.integrations.transformers import Trainer

config = ResNetConfig(num_channels=1, num_labels=10, embedding_size=16, hidden_sizes=[32], depths=[1])
trainer = Trainer(
    ResNetForImageClassification(config),
    TrainingArguments("checkpoints", num_train_epochs=1, learning_rate=3e-3, use_cpu=not torch.cuda.is_available()),
    train_dataset=shardfeed.Loader(batch_size=64, shuffle=True, transforms={"image": shardfeed.Normalize()}),
    prepare_batch=lambda batch: {"pixel_values": batch["image"], "labels": batch["label"]},
)
print("loss", trainer.train().training_loss)
