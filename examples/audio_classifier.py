"""Trains a small classifier on random clips of audio files, of any rates and formats.

python examples/audio_classifier.py /data/genres                                # a folder for each class
python examples/audio_classifier.py 'shards/{000..127}.tar' --columns flac cls  # WebDataset
"""

import argparse
from typing import Any

import torch
from torch import nn

import shardfeed

WINDOW, HOP = 400, 160


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--columns", nargs=2, default=["audio", "label"], metavar=("AUDIO", "LABEL"))
    parser.add_argument("--classes", type=int, help="needed where the source does not name them")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    audio, label = args.columns
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def with_spectrograms(batch: dict[str, Any]) -> dict[str, Any]:
        window = torch.hann_window(WINDOW, device=device)
        return batch | {audio: torch.stft(batch[audio], WINDOW, HOP, window=window, return_complex=True).abs().log1p()}

    loader = shardfeed.Loader(
        args.source,
        columns=args.columns,
        batch_size=32,
        shuffle=True,
        device=device,
        transforms={audio: [shardfeed.DecodeAudio(sample_rate=16000), shardfeed.RandomClip(args.seconds)]},
        map_on_device=with_spectrograms,
    )
    classes = args.classes or len(loader.classes.get(label, [])) or parser.error("this source needs --classes")

    torch.manual_seed(0)
    layers = [nn.Conv1d(WINDOW // 2 + 1, 64, 5), nn.ReLU(), nn.Conv1d(64, 64, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch[audio]), batch[label])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}, waited for data {loader.stats()['wait_share']:.1%}")


if __name__ == "__main__":
    main()
