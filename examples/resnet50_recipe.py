"""torchvision's second ResNet-50 recipe: TrivialAugmentWide, random erasing, MixUp or CutMix, and label smoothing.

python examples/resnet50_recipe.py /data/imagenet                     # train/ and val/, with a folder for each class
python examples/resnet50_recipe.py /data/imagenet --image-size 256    # decodes once, not in each epoch

The recipe also averages the weights and repeats samples, which this leaves out.
"""

import argparse
from typing import Any

import torch
import torchvision
from torchvision.transforms import v2

import shardfeed

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WARM_UP_EPOCHS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--image-size", type=int, help="keep the pixels, with the shorter side at most this")
    parser.add_argument("--model", default="resnet50")
    for name, default in {"classes": 1000, "crop": 176, "batch-size": 256, "epochs": 600}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)

    def loader(split: str, steps: list[Any], **options: Any) -> shardfeed.Loader:
        return shardfeed.Loader(
            args.source,
            split,
            batch_size=args.batch_size,
            device=device,
            memory_format=torch.channels_last,
            transforms={"image": [shardfeed.DecodeImage(), *steps]},
            image_size=args.image_size and {"image": args.image_size},
            **options,
        )

    normalize = shardfeed.Normalize(MEAN, STD, dtype=dtype)
    augment = [
        shardfeed.RandomResizedCrop(args.crop),
        shardfeed.RandomHorizontalFlip(),
        shardfeed.TrivialAugmentWide(interpolation="bilinear"),
    ]
    train = loader("train", [*augment, normalize, shardfeed.RandomErasing(p=0.1)], shuffle=True, drop_last=True)
    # It is evaluated on larger crops than it is trained on.
    centre = [shardfeed.Resize(args.crop * 232 // 176), shardfeed.CenterCrop(args.crop * 224 // 176)]
    validation = loader("validation", [*centre, normalize])
    # These mix the rows of a batch, so they run on it, on the device.
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=args.classes), v2.CutMix(num_classes=args.classes)])

    torch.manual_seed(0)
    model = torchvision.models.get_model(args.model, num_classes=args.classes)
    model = model.to(device, memory_format=torch.channels_last)
    peak_rate = 0.5 * args.batch_size / 1024
    optimizer = torch.optim.SGD(model.parameters(), peak_rate, momentum=0.9, weight_decay=2e-5)
    schedules = torch.optim.lr_scheduler
    warm_up = schedules.LinearLR(optimizer, 0.01, total_iters=WARM_UP_EPOCHS)
    cosine = schedules.CosineAnnealingLR(optimizer, max(args.epochs - WARM_UP_EPOCHS, 1))
    schedule = schedules.SequentialLR(optimizer, [warm_up, cosine], [WARM_UP_EPOCHS])
    autocast = torch.autocast(device, torch.bfloat16, enabled=device == "cuda")
    for epoch in range(1, args.epochs + 1):
        model.train()
        for batch in train:
            images, targets = mix(batch["image"], batch["label"])
            with autocast:
                loss = torch.nn.functional.cross_entropy(model(images), targets, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        model.eval()
        with torch.inference_mode(), autocast:
            right = sum((model(batch["image"]).argmax(1) == batch["label"]).sum() for batch in validation)
        print(f"epoch {epoch}: loss {loss.item():.3f}, accuracy {int(right) / validation.num_samples:.1%}")


if __name__ == "__main__":
    main()
