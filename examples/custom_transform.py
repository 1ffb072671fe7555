"""Trains on a folder of images with a step of its own, torchvision's AugMix and MixUp, and a validation set.

python examples/custom_transform.py /data/pets --workers 8    # a folder for each class
"""

import argparse
from typing import Any

import torch
import torchvision
from torchvision.transforms import v2

import shardfeed


def scan_line(image: torch.Tensor) -> torch.Tensor:
    """Blacks out one row of pixels. The draw is the same on any rank, and after a resume."""
    image[:, shardfeed.rng().integers(image.shape[1])] = 0
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    for name, default in {"size": 224, "batch-size": 32, "epochs": 10, "workers": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    common: dict[str, Any] = {"batch_size": args.batch_size, "device": device, "holdout": {"validation": 0.1}}
    decode = shardfeed.DecodeImage()
    normalize = shardfeed.Normalize(mean=0.45, std=0.23)

    plain = [decode, shardfeed.Resize(args.size), shardfeed.CenterCrop(args.size), normalize]
    validation = shardfeed.Loader(args.source, "validation", transforms={"image": plain}, **common)
    classes = validation.classes["label"]
    mix_up = v2.MixUp(alpha=0.2, num_classes=len(classes))
    train = shardfeed.Loader(
        args.source,
        shuffle=True,
        drop_last=True,
        transforms={"image": [decode, shardfeed.RandomResizedCrop(args.size), v2.AugMix(), scan_line, normalize]},
        num_workers=args.workers,
        map_on_device=lambda batch: mix_up(batch["image"], batch["label"]),
        **common,
    )
    print(f"{train.num_samples} to train on and {validation.num_samples} held out, of {', '.join(classes)}")

    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=len(classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(1, args.epochs + 1):
        model.train()
        for images, targets in train:
            loss = torch.nn.functional.cross_entropy(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.inference_mode():
            right = sum((model(batch["image"]).argmax(1) == batch["label"]).sum() for batch in validation)
        print(f"epoch {epoch}: loss {loss.item():.3f}, accuracy {int(right) / validation.num_samples:.1%}")


if __name__ == "__main__":
    main()
