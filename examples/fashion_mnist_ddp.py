"""Trains a small convolutional network on FashionMNIST with DistributedDataParallel.

    shardfeed run fashion-mnist -- torchrun --standalone --nproc-per-node 2 examples/fashion_mnist_ddp.py

Plain torchrun works too: the ranks then share one download among themselves. Either way every rank runs the same
lines, and none waits at a barrier for the data.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import shardfeed


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 10),
    )


@torch.no_grad()
def evaluate(model: nn.Module, loader: shardfeed.Loader, device: torch.device) -> tuple[int, int]:
    """The correct answers and the images, over all ranks."""
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in loader:
        hits = (model(batch["image"]).argmax(1) == batch["label"])[: loader.valid_rows]
        totals[0] += hits.sum()
        totals[1] += len(hits)
    dist.all_reduce(totals)
    return int(totals[0]), int(totals[1])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = os.environ.get("SHARDFEED_SOURCE") or "fashion-mnist"
    parser.add_argument("source", nargs="?", default=source, help="a source or manifest (default: %(default)s)")
    parser.add_argument("--mirror", action="append", help="fetch the files from this URL or folder instead")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64, help="images for each rank")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    options = {
        "mirror": args.mirror,
        "batch_size": args.batch_size,
        "device": device,
        "transforms": {"image": shardfeed.Normalize(mean=0.286, std=0.353)},
    }
    train = shardfeed.Loader(args.source, split="train", shuffle=True, **options)
    test = shardfeed.Loader(args.source, split="test", **options)

    torch.manual_seed(0)
    model = DistributedDataParallel(make_model().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(1, args.epochs + 1):
        for batch in train:
            loss = functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        correct, images = evaluate(model.module, test, device)
        if dist.get_rank() == 0:
            waited = train.stats()["wait_share"]
            print(f"epoch {epoch}: test accuracy {correct / images:.2%} of {images}, waited for data {waited:.1%}")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
