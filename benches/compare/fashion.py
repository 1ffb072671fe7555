"""Shuffled float32 FashionMNIST."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from support import data

from compare.batches import data_loader, epochs, litdata_loader, loader
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import FASHION, SHARDFEED, Inputs, run

BATCH, ROW = 64, (1, 28, 28)


def arrays() -> tuple[Any, Any]:
    images, labels = (data.read_idx(FASHION / f"train-{name}-ubyte.gz") for name in ("images-idx3", "labels-idx1"))
    return images[:, None].copy(), labels.astype("int64")


def from_bytes(batches: Iterable[Any]) -> Trial:
    return epochs(lambda: (batch["image"].view(-1, *ROW) / 255 for batch in batches), "float32", ROW)


def ours(inputs: Inputs, served: bool) -> Iterator[Trial]:
    import shardfeed

    with loader(inputs, FASHION, served, batch_size=BATCH, transforms={"image": shardfeed.Normalize()}) as batches:
        yield epochs(lambda: (batch["image"] for batch in batches), "float32", ROW)


def torchvision(inputs: Inputs, workers: int) -> Iterator[Trial]:
    from torchvision import datasets, transforms

    root = inputs.scratch()
    run(SHARDFEED, "prefetch", "fashion-mnist", "--mirror", FASHION, "--cache-dir", inputs.cache, "--export", root)
    batches = data_loader(datasets.FashionMNIST(root, transform=transforms.ToTensor()), BATCH, workers, shuffle=True)
    yield epochs(lambda: (images for images, _ in batches), "float32", ROW)


def datasets(_: Inputs) -> Iterator[Trial]:
    import datasets
    import torch

    images, labels = arrays()
    features = datasets.Features(image=datasets.List(datasets.Value("uint8"), 784), label=datasets.Value("int64"))
    table = datasets.Dataset.from_dict({"image": images.reshape(-1, 784), "label": labels}, features)
    order = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(table), BATCH, drop_last=False)
    yield from_bytes(torch.utils.data.DataLoader(table.with_format("torch"), batch_size=None, sampler=order))


def litdata(inputs: Inputs) -> Iterator[Trial]:
    rows = ({"image": image, "label": int(label)} for image, label in zip(*arrays(), strict=True))
    yield from_bytes(litdata_loader(inputs, rows, BATCH, workers=0))


def ray_data(inputs: Inputs) -> Iterator[Trial]:
    # Without this file, Ray asks metadata addresses which cloud it is on.
    os.environ["HOME"] = str(data.write(inputs.scratch() / "ray_bootstrap_config.yaml", "max_workers: 0\n").parent)
    import pyarrow
    import ray
    import torch

    ray.init(include_dashboard=False, object_store_memory=500_000_000, _node_ip_address="127.0.0.1")
    images, labels = arrays()
    column = pyarrow.FixedShapeTensorArray.from_numpy_ndarray(images)
    table = ray.data.from_arrow(pyarrow.table({"image": column, "label": labels})).materialize()

    def batches() -> Iterator[Any]:
        return (
            torch.from_numpy(batch["image"]) / 255 for batch in table.random_shuffle().iter_batches(batch_size=BATCH)
        )

    yield epochs(batches, "float32", ROW)
    ray.shutdown()


def in_memory(_: Inputs, threads: int) -> Iterator[Trial]:
    import torch

    torch.set_num_threads(threads)
    images, labels = map(torch.from_numpy, arrays())

    def batches() -> Iterator[Any]:
        for rows in torch.randperm(len(images)).split(BATCH):
            labels.index_select(0, rows)
            yield images.index_select(0, rows).float().div_(255)

    yield epochs(batches, "float32", ROW)


def suite(with_ray: bool) -> Suite:
    return Suite(
        "FashionMNIST batches",
        "One shuffled epoch of the 60,000 real images, as float32 torch tensors `[64, 1, 28, 28]` with their labels.",
        "samples",
        [
            Contender("shardfeed, through the daemon", "ours", ours, {"served": True}),
            Contender("shardfeed, embedded", "ours", ours, {"served": False}),
            *(Contender(f"torchvision DataLoader, {n} workers", "peer", torchvision, {"workers": n}) for n in (0, 2)),
            Contender("datasets, uint8 lists, a batch a call", "peer", datasets),
            Contender("LitData, arrays", "peer", litdata),
            *([Contender("Ray Data, materialised", "peer", ray_data, alone=True)] if with_ray else []),
            Contender("index_select in RAM, 1 thread", "limit", in_memory, {"threads": 1}),
            Contender("index_select in RAM, 2 threads", "limit", in_memory, {"threads": 2}),
        ],
        [
            Ratio("shardfeed, through", ("torchvision", "datasets", "LitData", "Ray"), "FashionMNIST batches"),
            Ratio("shardfeed, through the daemon", "torchvision DataLoader"),
            Ratio("shardfeed, through the daemon", "index_select in RAM"),
        ],
    )
