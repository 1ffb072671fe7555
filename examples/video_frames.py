"""Trains on a folder of videos, which a callable decodes with PyAV into a few frames each.

python examples/video_frames.py /data/ucf101 --workers 8    # a folder for each class, or a zip or tar of them
"""

import argparse
import functools
import io

import av
import numpy as np
import torch

import shardfeed


def random_frames(video: bytes, count: int, size: int) -> torch.Tensor:
    """Consecutive frames as `[3, count, size, size]`. The start is the same on any rank, and after a resume."""
    with av.open(io.BytesIO(video), "r") as container:
        frames = [frame.to_ndarray(width=size, height=size, format="rgb24") for frame in container.decode(video=0)]
    start = shardfeed.rng().integers(max(len(frames) - count, 0) + 1)
    clip = np.stack([frames[min(start + at, len(frames) - 1)] for at in range(count)])
    return torch.from_numpy(clip).permute(3, 0, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    for name, default in {"frames": 8, "size": 64, "batch-size": 16, "epochs": 10, "workers": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = shardfeed.Loader(
        args.source,
        batch_size=args.batch_size,
        shuffle=True,
        device=device,
        transforms={"video": functools.partial(random_frames, count=args.frames, size=args.size)},
        num_workers=args.workers,
    )

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv3d(3, 32, 3),
        torch.nn.BatchNorm3d(32),
        torch.nn.ReLU(),
        torch.nn.AdaptiveAvgPool3d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(32, len(loader.classes["label"])),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for epoch in range(1, args.epochs + 1):
        right = 0
        for batch in loader:
            logits = model(batch["video"] / 255)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, batch["label"]).backward()
            optimizer.step()
            right += int((logits.argmax(1) == batch["label"]).sum())
        print(f"epoch {epoch}: accuracy {right / loader.num_samples:.1%}")


if __name__ == "__main__":
    main()
