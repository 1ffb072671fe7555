"""JPEG decode, RandomResizedCrop(224) and flip."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import data, pictures

from compare.batches import data_loader, epochs, loader
from compare.harness import Bar, Contender, Suite, Trial
from compare.inputs import Inputs

COUNT, SHARDS, BATCH, ROW = 2048, 4, 64, (3, 224, 224)


def jpegs(inputs: Inputs) -> list[bytes]:
    if inputs.images is None:
        found = [pictures.encode(pictures.picture(612, 509, seed), quality=90) for seed in range(32)]
    else:
        with tarfile.open(inputs.images) as tar:
            found = [tar.extractfile(member).read() for member in tar if member.name.endswith(".jpg")]
    return [found[at % len(found)] for at in range(COUNT)]


def shards(inputs: Inputs) -> list[Path]:
    paths = [inputs.work / f"images-{at}.tar" for at in range(SHARDS)]
    if not paths[0].exists():
        members = [(f"{at:05}.jpg", content) for at, content in enumerate(jpegs(inputs))]
        for at, path in enumerate(paths):
            data.write(path, pictures.tar(dict(members[at::SHARDS])))
    return paths


def ours(inputs: Inputs) -> Iterator[Trial]:
    import shardfeed

    steps = [shardfeed.DecodeImage(), shardfeed.RandomResizedCrop(224), shardfeed.RandomHorizontalFlip()]
    with loader(inputs, shards(inputs), batch_size=BATCH, columns="jpg", transforms={"jpg": steps}) as batches:

        def afresh() -> Iterator[Any]:
            # Starting elsewhere discards what was gathered ahead while the others were timed.
            batches.set_epoch(batches.epoch + 1)
            return (batch["jpg"] for batch in batches)

        yield epochs(afresh, "uint8", ROW)


def torchvision(inputs: Inputs, crop: bool = True) -> Iterator[Trial]:
    import torch
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def collate(encoded: list[Any]) -> Any:
        images = (decode_jpeg(each, ImageReadMode.RGB) for each in encoded)
        return torch.stack([steps(image) if crop else image[:, 0, 0] for image in images])

    encoded = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in jpegs(inputs)]
    batches = data_loader(encoded, BATCH, workers=2, shuffle=True, collate_fn=collate)
    run = epochs(lambda: batches, "uint8", ROW).run
    yield Trial(lambda check: run(check and crop))


def webdataset(inputs: Inputs) -> Iterator[Trial]:
    import webdataset
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    samples = webdataset.WebDataset(list(map(str, shards(inputs))), shardshuffle=SHARDS).shuffle(100).decode("pil")
    batches = data_loader(samples.map(lambda sample: steps(sample["jpg"])), BATCH, workers=2)
    yield epochs(lambda: batches, "uint8", ROW)


def suite() -> Suite:
    return Suite(
        "Images",
        f"{COUNT:,} JPEGs, decoded, with `RandomResizedCrop(224)` and a flip, as uint8 `[64, 3, 224, 224]`. "
        "torchvision has the encoded bytes in RAM.",
        "images",
        [
            Contender("shardfeed", "ours", ours),
            Contender("torchvision decode_jpeg and v2, 2 workers", "peer", torchvision),
            Contender("WebDataset with PIL, 2 workers", "peer", webdataset),
            Contender("libjpeg-turbo's decoding alone, 2 workers", "limit", torchvision, {"crop": False}),
        ],
        [Bar("shardfeed", "torchvision", 2, "JPEG decode, crop and flip"), Bar("shardfeed", "WebDataset", None)],
    )
