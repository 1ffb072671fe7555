"""Trains CLIP on a WebDataset whose samples have a `jpg` and its caption, `txt`.

torchrun --standalone --nproc-per-node 2 examples/fine_tuning/clip.py 'cc12m-{0000..0099}.tar'
"""

import argparse

import torch
import transformers
from accelerate import Accelerator

import shardfeed

MEAN, STD = [0.4815, 0.4578, 0.4082], [0.2686, 0.2613, 0.2758]


def main(*argv: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--model", default="openai/clip-vit-base-patch32")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    args = parser.parse_args(argv or None)

    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    model = transformers.CLIPModel.from_pretrained(args.model).train()
    crop = shardfeed.RandomResizedCrop(model.config.vision_config.image_size, scale=(0.9, 1.0))
    steps = [shardfeed.DecodeImage(), crop, shardfeed.Normalize(MEAN, STD)]
    loader = shardfeed.Loader(
        args.source,
        columns=["pixel_values"],
        transforms={"pixel_values": shardfeed.From("jpg", steps)},
        tokenizer=args.model,
        text_column="txt",
        max_length=model.config.text_config.max_position_embeddings,
        padding="longest",
        batch_size=args.batch_size,
        shuffle=True,
        drop_last=True,
        device=accelerator.device,
    )
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), args.learning_rate))
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            loss = model(**batch, return_loss=True).loss
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
        accelerator.print(f"epoch {epoch}: contrastive loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
