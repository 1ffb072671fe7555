"""Trains a ResNet on encoded images, with no conversion step and no worker processes.

python examples/image_classifier.py /data/pets                                 # a folder for each class
python examples/image_classifier.py 'shards/{000..127}.tar' --columns jpg cls  # WebDataset
"""

import argparse

import torch
import torchvision

import shardfeed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--columns", nargs=2, default=["image", "label"], metavar=("IMAGE", "LABEL"))
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    (image, label), device = args.columns, "cuda" if torch.cuda.is_available() else "cpu"

    steps = [
        shardfeed.DecodeImage(mode="RGB"),
        shardfeed.RandomResizedCrop(args.size),
        shardfeed.RandomHorizontalFlip(),
        shardfeed.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
    ]
    loader = shardfeed.Loader(
        args.source, columns=args.columns, batch_size=32, shuffle=True, device=device, transforms={image: steps}
    )

    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=args.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(batch[image]), batch[label])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}, waited for data {loader.stats()['wait_share']:.1%}")


if __name__ == "__main__":
    main()
