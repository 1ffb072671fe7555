"""The training steps and the data of benches/gpu.py."""

import io
import struct
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from support import pictures
from torch import nn

Step = Callable[[dict[str, Any]], None]


def _training(model: nn.Module, device: torch.device, image: str, label: str) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, fused=True)

    def step(batch: dict[str, Any]) -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = nn.functional.cross_entropy(model(batch[image]), batch[label])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def small_cnn(device: torch.device) -> Step:
    """So small that launching its kernels takes longer than running them."""
    features = [nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10))
    return _training(model.to(device), device, "image", "label")


def resnet(depth: int, device: torch.device) -> Step:
    model = torchvision.models.get_model(f"resnet{depth}").to(device, memory_format=torch.channels_last)
    return _training(model, device, "jpg", "cls")


def write_raw(folder: Path, rows: int, side: int) -> torch.Tensor:
    """Random grey images in FashionMNIST's format."""
    pixels = np.random.default_rng(0).integers(256, size=(rows, side, side), dtype=np.uint8)
    folder.mkdir()
    (folder / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes())
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, rows) + bytes(rows))
    return torch.from_numpy(pixels[:, None])


def write_jpegs(folder: Path, count: int, shard: Path | None) -> list[bytes]:
    """The images of `shard`, or else synthetic ones, at ImageNet's usual size and quality, repeated."""
    if shard is None:
        images = [pictures.picture(500, 375, seed) for seed in range(32)]
    else:
        with tarfile.open(shard) as tar:
            files = [tar.extractfile(member).read() for member in tar if member.name.endswith(".jpg")]
        images = [Image.open(io.BytesIO(file)).convert("RGB").resize((500, 375), Image.LANCZOS) for file in files]
    encoded = [pictures.encode(image, quality=96, subsampling=at % 2 * 2) for at, image in enumerate(images)]
    jpegs = [encoded[at % len(encoded)] for at in range(count)]
    folder.mkdir()
    for start in range(0, count, 1024):
        members = {}
        for at, jpeg in enumerate(jpegs[start : start + 1024], start):
            members |= {f"{at}.jpg": jpeg, f"{at}.cls": b"0"}
        (folder / f"{start:07}.tar").write_bytes(pictures.tar(members))
    return jpegs
