"""SimCLR: learns from two random views of each image, which is decoded once for both.

python examples/simclr.py /data/pets
python examples/simclr.py 'shards/{000..127}.tar' --column jpg
"""

import argparse

import torch
import torchvision
from torch import nn

import shardfeed

TEMPERATURE = 0.1


def contrastive_loss(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Each view has to pick out its twin among all the other views of the batch."""
    views = nn.functional.normalize(torch.cat([first, second]))
    likeness = (views @ views.T / TEMPERATURE).fill_diagonal_(-torch.inf)
    return nn.functional.cross_entropy(likeness, torch.arange(len(views), device=views.device).roll(len(first)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--column", default="image")
    parser.add_argument("--model", default="resnet50")
    for name, default in {"size": 224, "batch-size": 256, "epochs": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    steps = [
        shardfeed.DecodeImage(),
        shardfeed.RandomResizedCrop(args.size),
        shardfeed.RandomHorizontalFlip(),
        shardfeed.RandomApply([shardfeed.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
        shardfeed.RandomGrayscale(p=0.2),
        shardfeed.RandomApply([shardfeed.GaussianBlur(args.size // 20 * 2 + 1)], p=0.5),
        shardfeed.Normalize(),
    ]
    views = {"first": shardfeed.From(args.column, steps), "second": shardfeed.From(args.column, steps)}
    loader = shardfeed.Loader(
        args.source,
        columns=list(views),
        batch_size=args.batch_size,
        shuffle=True,
        drop_last=True,
        device=device,
        transforms=views,
    )

    torch.manual_seed(0)
    model = torchvision.models.get_model(args.model)
    width = model.fc.in_features
    model.fc = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 128))
    optimizer = torch.optim.AdamW(model.to(device).parameters())
    for epoch in range(1, args.epochs + 1):
        losses = []
        for batch in loader:
            loss = contrastive_loss(*model(torch.cat([batch["first"], batch["second"]])).chunk(2))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")


if __name__ == "__main__":
    main()
