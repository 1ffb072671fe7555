"""The share of real training steps that is lost to feeding them, and the bandwidth to the GPU.

A step's floor is the same step on a batch that is already there. Exits with 1 if a bar is missed.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torchvision.transforms import v2

import gpu_jobs
import shardfeed
from gpu_jobs import Step

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# A ResNet's depth, the cores of the whole process, and the most that it may lose.
RESNETS = [(50, 4, 0.02), (18, 8, 0.10), (18, 4, None)]
MOST_LOST_BY_SMALL_CNN = 0.03
LEAST_OF_BARE_COPY = 0.6

Batches = Iterator[dict[str, Any]]


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


@contextlib.contextmanager
def confined(cores: int) -> Iterator[None]:
    def move(cpus: Iterable[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)

    allowed = sorted(os.sched_getaffinity(0))
    move(allowed[:cores])
    try:
        yield
    finally:
        move(allowed)


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.device = folder, options, torch.device(options.device)
        self.on_gpu = self.device.type == "cuda"
        self.bars: dict[str, bool] = {}

    def scaled(self, number: int, least: int = 1) -> int:
        return max(round(number * self.options.scale), least)

    def loader(self, name: str, **options: Any) -> shardfeed.Loader:
        options = {"shuffle": True, "drop_last": True, "device": self.device, **options}
        return shardfeed.Loader(self.folder / name, cache_dir=self.folder / "cache", **options)

    def pace(self, batches: Iterator[Any], steps: int, step: Step = lambda _: None) -> float:
        """Seconds a step."""
        steps, start = self.scaled(steps), time.perf_counter()
        for batch in itertools.islice(batches, steps):
            step(batch)
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return (time.perf_counter() - start) / steps

    def small(self) -> None:
        gpu_jobs.write_raw(self.folder / "small", self.scaled(60_000, 64), 28)
        step = gpu_jobs.small_cnn(self.device)

        def ours(**options: Any) -> Batches:
            steps = {"image": shardfeed.Normalize(0.286, 0.353)}
            return endless(self.loader("small", batch_size=64, transforms=steps, **options))

        def by_hand(batch: dict[str, Any]) -> dict[str, Any]:
            return {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}

        fed = {"`device=`": ours(), "`resident=True`": ours(resident=True), "`.to()`": map(by_hand, ours(device=None))}
        fixed = itertools.repeat(next(ours()))
        print("| Small CNN at batch 64, fed by | A batch alone | Floor | Lost |\n|---|---|---|---|")
        self.pace(fixed, 200, step)
        for name, batches in fed.items():
            alone = min(self.pace(batches, 2000) for _ in range(2))
            # The host's pace drifts, so each round has a floor of its own.
            rounds = [(self.pace(fixed, 150, step), self.pace(batches, 150, step)) for _ in range(self.scaled(21))]
            lost = statistics.median(1 - floor / took for floor, took in rounds)
            floor = statistics.median(floor for floor, _ in rounds)
            print(f"| {name} | {alone * 1e6:.0f} µs | {floor * 1e3:.2f} ms | {lost:.1%} |")
            if name != "`.to()`":
                self.bars[f"the small CNN loses under 3% by {name}"] = lost < MOST_LOST_BY_SMALL_CNN

    def bus(self) -> None:
        rows = self.scaled(256)
        batch = gpu_jobs.write_raw(self.folder / "raw", rows * self.scaled(32), 384)[:rows]
        host = batch.pin_memory() if self.on_gpu else batch
        copies = (host.to(self.device, non_blocking=True, copy=True) for _ in itertools.count())
        with self.loader("raw", batch_size=rows) as loader:
            batches = endless(loader)
            self.pace(batches, 100)
            rounds = [(self.pace(copies, 200), self.pace(batches, 200)) for _ in range(self.scaled(5))]
        bare, ours = (batch.nbytes / statistics.median(times) / 1e9 for times in zip(*rounds, strict=True))
        print(f"| Raw batches of {batch.nbytes / 1e6:.0f} MB | GB/s |\n|---|---|")
        print(f"| shardfeed | {ours:.1f} ({ours / bare:.0%}) |\n| bare pinned copy | {bare:.1f} |")
        self.bars["raw batches reach 60% of a bare pinned copy"] = ours >= LEAST_OF_BARE_COPY * bare

    def resnets(self) -> None:
        rows, side = self.scaled(256, 2), self.scaled(224, 32)
        jpegs = gpu_jobs.write_jpegs(self.folder / "jpegs", rows * self.scaled(32), self.options.images)
        dtype, layout = torch.bfloat16 if self.on_gpu else torch.float32, torch.channels_last

        def ours(decoder: str = "cpu", **options: Any) -> shardfeed.Loader:
            steps = [shardfeed.DecodeImage(device=decoder), shardfeed.RandomResizedCrop(side)]
            steps += [shardfeed.RandomHorizontalFlip(), shardfeed.Normalize(MEAN, STD, dtype=dtype)]
            options |= {"columns": ["jpg", "cls"], "transforms": {"jpg": steps}, "memory_format": layout}
            return self.loader("jpegs", batch_size=rows, **options)

        ways = {"stored pixels": {"image_size": {"jpg": 256}}, "CPU decoding": {}}
        ways |= {"GPU decoding": {"decoder": "cuda"}} if self.on_gpu else {}
        with ours(**ways["stored pixels"]) as loader:
            fixed = next(iter(loader))
        print(f"JPEGs of {statistics.mean(map(len, jpegs)) / 1e3:.0f} kB\n")
        print("| Model | Cores | Fed by | Alone, images/s | Trained | Lost | `wait_share` |\n" + "|---" * 7 + "|")
        for depth, cores, most in RESNETS:
            step, steps, lost = gpu_jobs.resnet(depth, self.device), 4000 // depth, {}
            self.pace(itertools.repeat(fixed), 20, step)
            with confined(cores):
                floor, row = self.pace(itertools.repeat(fixed), steps, step), f"| ResNet-{depth} | {cores} |"
                print(f"{row} no loader | | {rows / floor:,.0f} | | |")
                for way, options in ways.items():
                    with ours(**options) as loader:
                        alone, took, waited = self._feed(loader, steps // (3 if way == "CPU decoding" else 1), step)
                    lost[way] = 1 - floor / took
                    print(f"{row} {way} | {rows / alone:,.0f} | {rows / took:,.0f} | {lost[way]:.1%} | {waited:.1%} |")
                peer = self._torchvision(jpegs, fixed, min(cores, len(os.sched_getaffinity(0))))
                self.pace(peer, 2 * cores, step)
                took = self.pace(peer, 3 * cores, step)
                print(f"{row} torchvision | | {rows / took:,.0f} | {1 - floor / took:.1%} | |")
                del peer
            if most is not None:
                self.bars[f"ResNet-{depth} loses under {most:.0%} on {cores} cores"] = min(lost.values()) < most

    def _feed(self, loader: shardfeed.Loader, steps: int, step: Step) -> tuple[float, float, float]:
        """Seconds a batch and a step, and the share of those steps that the Loader says it waited."""
        batches = endless(loader)
        self.pace(batches, 40)
        alone = self.pace(batches, 32)
        self.pace(batches, 12, step)
        before = loader.stats()
        took = self.pace(batches, steps, step)
        after = loader.stats()
        waited = sum(after["wait_seconds"].values()) - sum(before["wait_seconds"].values())
        return alone, took, waited / (took * self.scaled(steps))

    def _torchvision(self, jpegs: list[bytes], like: dict[str, Any], workers: int) -> Batches:
        """With the files in RAM, a worker for each core, and uint8 across the bus."""
        augment = v2.Compose([v2.RandomResizedCrop(like["jpg"].shape[-1]), v2.RandomHorizontalFlip()])

        def collate(files: list[bytes]) -> torch.Tensor:
            encoded = (torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files)
            return torch.stack([augment(torchvision.io.decode_jpeg(each, "RGB")) for each in encoded])

        options = {"num_workers": workers, "collate_fn": collate, "pin_memory": self.on_gpu}
        loader = torch.utils.data.DataLoader(jpegs * 20, len(like["jpg"]), **options, multiprocessing_context="fork")
        for images in endless(loader):
            images = images.to(self.device, non_blocking=True).to(like["jpg"].dtype, memory_format=torch.channels_last)
            yield like | {"jpg": v2.functional.normalize(images.div_(255), MEAN, STD, inplace=True)}


def main() -> int:
    parts = ["small", "bus", "resnets"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--images", type=Path, help="a WebDataset shard with .jpg members, instead of synthetic ones")
    parser.add_argument("--device", default="cuda", help="cpu only tries the script out")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size and count")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.exit(2, "error: this benchmark needs an NVIDIA GPU, and torch sees none\n")
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options)
        name = torch.cuda.get_device_name(bench.device) if bench.on_gpu else options.device
        print(f"{name}, {len(os.sched_getaffinity(0))} cores, torch {torch.__version__}")
        for part in options.only:
            print()
            getattr(bench, part)()
    print()
    for bar, met in bench.bars.items():
        print(f"{'met' if met else 'MISSED'}: {bar}")
    return 0 if all(bench.bars.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
