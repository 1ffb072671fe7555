"""GPU idle time and host-to-device bandwidth, beside DataLoader(pin_memory=True) and a bare pinned copy.

The data is synthetic uint8 images. Exits with 1 if a bar is missed. `--device cpu` only tries the script out.
"""

import argparse
import itertools
import os
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import shardfeed

MAX_IDLE_SHARE = 0.01
MIN_SHARE_OF_BARE_COPY = 0.9
WARM_UP_STEPS = 40
ROUNDS = 3

Images = Iterator[torch.Tensor]


def write_dataset(folder: Path, rows: int, side: int) -> torch.Tensor:
    pixels = np.random.default_rng(0).integers(256, size=(rows, side, side), dtype=np.uint8)
    (folder / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes())
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, rows) + bytes(rows))
    return torch.from_numpy(pixels[:, None])


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def normalized(images: Images) -> Images:
    return (image.float().div_(255).sub_(0.5).div_(0.25) for image in images)


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.device = folder, options, torch.device(options.device)
        self.pinned = self.device.type == "cuda"
        (folder / "data").mkdir()
        self.pixels = write_dataset(folder / "data", options.rows, options.side)
        self.batch = self.pixels[: options.batch_size]

    def shardfeed(self, normalize: bool, resident: bool = False) -> Images:
        with shardfeed.Loader(
            self.folder / "data",
            cache_dir=self.folder / "cache",
            batch_size=self.options.batch_size,
            shuffle=True,
            drop_last=True,
            device=self.device,
            resident=resident,
            transforms={"image": shardfeed.Normalize(0.5, 0.25)} if normalize else None,
        ) as loader:
            yield from (batch["image"] for batch in endless(loader))

    def dataloader(self, workers: int) -> Images:
        """At its best: whole batches indexed at once from RAM, and sent as uint8."""
        dataset = TensorDataset(self.pixels)
        sampler = BatchSampler(RandomSampler(dataset), self.options.batch_size, drop_last=True)
        loader = DataLoader(
            dataset, None, sampler=sampler, num_workers=workers, pin_memory=self.pinned, persistent_workers=workers > 0
        )
        return (image.to(self.device, non_blocking=True) for (image,) in endless(loader))

    def bare_copy(self) -> Images:
        host = self.batch.pin_memory() if self.pinned else self.batch
        return (host.to(self.device, non_blocking=True, copy=True) for _ in itertools.count())

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def step_seconds(self, images: Images, step: Callable[[torch.Tensor], object]) -> float:
        def run(steps: int) -> float:
            start = time.perf_counter()
            for image in itertools.islice(images, steps):
                step(image)
            self.synchronize()
            return (time.perf_counter() - start) / steps

        run(WARM_UP_STEPS)
        return statistics.median(run(self.options.steps) for _ in range(ROUNDS))

    def training_step(self) -> Callable[[torch.Tensor], object]:
        width = self.options.width
        layers = [torch.nn.Conv2d(1, width, 8, stride=4)]
        layers += [layer for _ in range(6) for layer in (torch.nn.ReLU(), torch.nn.Conv2d(width, width, 3))]
        model = torch.nn.Sequential(*layers).to(self.device)
        return lambda image: model(image).mean().backward()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    for name, default in {"rows": 8192, "side": 384, "batch-size": 256, "steps": 100, "width": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.exit(2, "error: this benchmark needs an NVIDIA GPU, and torch sees none\n")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        worker_counts = (0, min(8, len(os.sched_getaffinity(0))))

        def gigabytes_a_second(images: Images) -> float:
            return bench.batch.nbytes / bench.step_seconds(images, lambda _: None) / 1e9

        bare, ours = gigabytes_a_second(bench.bare_copy()), gigabytes_a_second(bench.shardfeed(normalize=False))
        peer = max(gigabytes_a_second(bench.dataloader(workers)) for workers in worker_counts)

        # Whatever a step takes beyond the same step on a batch that is already there is lost to feeding it.
        step, in_place = bench.training_step(), bench.batch.to(bench.device)
        floor = bench.step_seconds(normalized(itertools.repeat(in_place)), step)

        def idle(images: Images) -> float:
            return 1 - floor / bench.step_seconds(images, step)

        our_idle, resident_idle = idle(bench.shardfeed(True)), idle(bench.shardfeed(True, resident=True))
        peer_idle = min(idle(normalized(bench.dataloader(workers))) for workers in worker_counts)

    name = torch.cuda.get_device_name(bench.device) if bench.pinned else options.device
    print(f"{name}; batches of {bench.batch.nbytes / 1e6:.1f} MB; a step takes {floor * 1e3:.1f} ms with no loader\n")
    print("| Loader | Idle share of a step | Host to device, GB/s |\n|---|---|---|")
    print(f"| shardfeed | {our_idle:.2%} | {ours:.1f} |")
    print(f"| shardfeed, resident | {resident_idle:.2%} | |")
    print(f"| DataLoader(pin_memory=True), best of {worker_counts} workers | {peer_idle:.2%} | {peer:.1f} |")
    print(f"| bare pinned copy | | {bare:.1f} |\n")
    bars = {
        f"idle under {MAX_IDLE_SHARE:.0%}": our_idle < MAX_IDLE_SHARE,
        f"at least {MIN_SHARE_OF_BARE_COPY:.0%} of the bare copy": ours >= MIN_SHARE_OF_BARE_COPY * bare,
    }
    for bar, met in bars.items():
        print(f"{'met' if met else 'MISSED'}: {bar}")
    return 0 if all(bars.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
