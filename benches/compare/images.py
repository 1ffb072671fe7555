"""JPEG decoding and augmenting, by the recipes that are most used."""

import contextlib
import io
import random
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support import data, pictures

from compare.batches import data_loader, epochs, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import Inputs

COUNT, SHARDS, BATCH, ROW = 2048, 4, 64, (3, 224, 224)
PEER = "torchvision decode_jpeg and v2, 2 workers"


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


def crop_and_flip(steps: Any) -> list[Any]:
    """`steps` is shardfeed or torchvision's v2, which take the same arguments."""
    return [steps.RandomResizedCrop(224), steps.RandomHorizontalFlip()]


def rand_augment(steps: Any) -> list[Any]:
    return [*crop_and_flip(steps), steps.RandAugment()]


def simclr(steps: Any) -> list[Any]:
    return [
        *crop_and_flip(steps),
        steps.RandomApply([steps.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
        steps.RandomGrayscale(p=0.2),
        steps.RandomApply([steps.GaussianBlur(23)], p=0.5),
    ]


Recipe = Callable[[Any], list[Any]]


def ours(inputs: Inputs, recipe: Recipe = crop_and_flip, views: int = 1, **options: Any) -> Iterator[Trial]:
    import shardfeed

    steps = [shardfeed.DecodeImage(), *recipe(shardfeed)]
    columns = {"jpg": steps} if views == 1 else {f"view{at}": shardfeed.From("jpg", steps) for at in range(views)}
    options |= {"batch_size": BATCH, "columns": list(columns), "transforms": columns}
    with loader(inputs, shards(inputs), **options) as batches:

        def afresh() -> Iterator[Any]:
            # Starting elsewhere discards what was gathered ahead while the others were timed.
            batches.set_epoch(batches.epoch + 1)
            return (view for batch in batches for view in batch.values())

        yield epochs(afresh, "uint8", ROW, 1 / views)


def torchvision(inputs: Inputs, recipe: Recipe | None = crop_and_flip, views: int = 1) -> Iterator[Trial]:
    """With no recipe, it only decodes."""
    import torch
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    steps = v2.Compose(recipe(v2)) if recipe else lambda image: image[:, 0, 0]

    def collate(encoded: list[Any]) -> Any:
        images = (decode_jpeg(each, ImageReadMode.RGB) for each in encoded)
        return torch.stack([steps(image) for image in images for _ in range(views)])

    encoded = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in jpegs(inputs)]
    batches = data_loader(encoded, BATCH, workers=2, shuffle=True, collate_fn=collate)
    run = epochs(lambda: batches, "uint8", ROW, 1 / views).run
    yield Trial(lambda check: run(check and recipe is not None))


def webdataset(inputs: Inputs) -> Iterator[Trial]:
    import webdataset
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    samples = webdataset.WebDataset(list(map(str, shards(inputs))), shardshuffle=SHARDS).shuffle(100).decode("pil")
    batches = data_loader(samples.map(lambda sample: steps(sample["jpg"])), BATCH, workers=2)
    yield epochs(lambda: batches, "uint8", ROW)


def dali(inputs: Inputs) -> Iterator[Trial]:
    """Its decoder passes over what lies outside the crop, as ours does."""
    import torch
    from nvidia.dali import fn, pipeline_def, types

    encoded = [np.frombuffer(content, np.uint8) for content in jpegs(inputs)]

    @pipeline_def(batch_size=BATCH, num_threads=2, device_id=None)
    def pipeline() -> Any:
        files = fn.external_source([encoded[at : at + BATCH] for at in range(0, COUNT, BATCH)], cycle="raise")
        images = fn.resize(fn.decoders.image_random_crop(files, output_type=types.RGB), size=ROW[1:])
        return fn.crop_mirror_normalize(images, dtype=types.UINT8, output_layout="CHW", mirror=fn.random.coin_flip())

    running = pipeline()
    running.build()

    def batches() -> Iterator[Any]:
        running.reset()
        with contextlib.suppress(StopIteration):
            while True:
                yield torch.from_numpy(np.array(running.run()[0].as_tensor()))

    yield epochs(batches, "uint8", ROW)


def spdl(inputs: Inputs) -> Iterator[Trial]:
    """FFmpeg decodes, and its filters crop, scale and flip."""
    import spdl.io
    import torch
    from PIL import Image
    from spdl.pipeline import PipelineBuilder
    from torchvision.transforms import v2

    encoded = [(content, Image.open(io.BytesIO(content)).size) for content in jpegs(inputs)]
    crop = v2.RandomResizedCrop(224)

    def filters(width: int, height: int) -> str:
        top, left, high, wide = crop.get_params(torch.empty(3, height, width, device="meta"), crop.scale, crop.ratio)
        flip = ",hflip" if random.random() < 0.5 else ""
        return f"crop={wide}:{high}:{left}:{top},scale=224:224:flags=bilinear{flip},format=pix_fmts=rgb24"

    # The draws are made ahead, so that they cost it nothing.
    samples = [(content, filters(*size)) for content, size in encoded]

    def decode(batch: list[tuple[bytes, str]]) -> Any:
        frames = [spdl.io.decode_packets(spdl.io.demux_image(content), filter_desc=steps) for content, steps in batch]
        return spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)

    def batches() -> Iterator[Any]:
        stages = PipelineBuilder().add_source(samples).aggregate(BATCH).pipe(decode, concurrency=2).add_sink(2)
        pipeline = stages.build(num_threads=2)
        with pipeline.auto_stop():
            yield from pipeline

    yield epochs(batches, "uint8", ROW)


def suite() -> Suite:
    return Suite(
        "Images",
        f"{COUNT:,} JPEGs, decoded, with `RandomResizedCrop(224)` and a flip, as uint8 `[64, 3, 224, 224]`. "
        "torchvision, DALI and SPDL have the encoded bytes in RAM. FFCV is left out, for it has no wheel.",
        "images",
        [
            Contender("shardfeed", "ours", ours),
            Contender("stored pixels: shardfeed with image_size 256", "ours", ours, {"image_size": {"jpg": 256}}),
            Contender(PEER, "peer", torchvision),
            Contender("DALI on the CPU, 2 threads", "peer", dali),
            Contender("SPDL, 2 threads", "peer", spdl),
            Contender("WebDataset with PIL, 2 workers", "peer", webdataset),
            Contender("libjpeg-turbo's decoding alone, 2 workers", "limit", torchvision, {"recipe": None}),
        ],
        [
            Ratio("shardfeed", ("DALI", "SPDL", "torchvision"), "JPEG decode, crop and flip"),
            Ratio("shardfeed", ("DALI", "SPDL")),
            Ratio("stored pixels", "torchvision"),
            Ratio("shardfeed", "WebDataset"),
        ],
    )


def _recipe_suite(title: str, method: str, **options: Any) -> Suite:
    contenders = [Contender("shardfeed", "ours", ours, options), Contender(PEER, "peer", torchvision, options)]
    return Suite(title, method, "images", contenders, [Ratio("shardfeed", "torchvision", title)])


def rand_augment_suite() -> Suite:
    method = "The same JPEGs, crop and flip, and then `RandAugment()`."
    return _recipe_suite("JPEGs with RandAugment", method, recipe=rand_augment)


def simclr_suite() -> Suite:
    method = (
        "Two views of each of the same JPEGs, which both contenders decode once. A view has the crop and flip, "
        "`ColorJitter(0.8, 0.8, 0.8, 0.2)` for 80%, grey for 20% and `GaussianBlur(23)` for 50%."
    )
    return _recipe_suite("SimCLR's two views", method, recipe=simclr, views=2)
