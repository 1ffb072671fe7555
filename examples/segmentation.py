"""Trains a segmentation model. Each mask gets the crop and the flip that were drawn for its image.

python examples/segmentation.py 'voc/{00..15}.tar'                         # WebDataset: NAME.jpg and NAME.png
python examples/segmentation.py scenes.parquet --columns image annotation
"""

import argparse

import torch
import torchvision

import shardfeed

# The class that has no loss, as in Pascal VOC.
IGNORED = 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--columns", nargs=2, default=["jpg", "png"], metavar=("IMAGE", "MASK"))
    for name, default in {"classes": 21, "size": 480, "batch-size": 16, "epochs": 30}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    (image, mask), device = args.columns, "cuda" if torch.cuda.is_available() else "cpu"

    transforms = {
        image: [
            shardfeed.DecodeImage(),
            shardfeed.RandomResizedCrop(args.size, scale=(0.3, 1.0)),
            shardfeed.RandomHorizontalFlip(),
            shardfeed.ColorJitter(0.3, 0.3, 0.3),
            shardfeed.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
        ],
        mask: [shardfeed.DecodeImage(mode="LABEL"), shardfeed.Like(image, fill=IGNORED)],
    }
    loader = shardfeed.Loader(
        args.source,
        columns=args.columns,
        batch_size=args.batch_size,
        shuffle=True,
        drop_last=True,
        device=device,
        transforms=transforms,
    )

    torch.manual_seed(0)
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(num_classes=args.classes, weights_backbone=None)
    optimizer = torch.optim.AdamW(model.to(device).parameters())
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            scores, classes = model(batch[image])["out"], batch[mask][:, 0]
            loss = torch.nn.functional.cross_entropy(scores, classes, ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        right = (scores.argmax(1) == classes)[classes != IGNORED].float().mean()
        print(f"epoch {epoch}: loss {loss.item():.3f}, {right:.1%} of the last batch's pixels right")


if __name__ == "__main__":
    main()
