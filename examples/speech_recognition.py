"""Trains a small CTC model to spell what it hears, on batches of about equally long recordings.

python examples/speech_recognition.py /data/speech                                 # a folder with metadata.csv
python examples/speech_recognition.py 'shards/{000..127}.tar' --columns flac txt  # WebDataset
"""

import argparse

import torch
from torch import nn

import shardfeed

WINDOW, HOP = 400, 320
# The first is CTC's blank.
LETTERS = "_ 'abcdefghijklmnopqrstuvwxyz"


def spell(text: str) -> list[int]:
    return [LETTERS.index(letter) for letter in text.lower() if letter in LETTERS[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--columns", nargs=2, default=["audio", "text"], metavar=("AUDIO", "TEXT"))
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    audio, text = args.columns
    device = "cuda" if torch.cuda.is_available() else "cpu"

    loader = shardfeed.Loader(
        args.source,
        columns=args.columns,
        batch_size=16,
        shuffle=shardfeed.ByLength(size=16),
        device=device,
        transforms={audio: shardfeed.DecodeAudio(sample_rate=16000)},
    )

    torch.manual_seed(0)
    layers = [nn.Conv1d(WINDOW // 2 + 1, 64, 5, padding=2), nn.GELU(), nn.Conv1d(64, len(LETTERS), 5, padding=2)]
    model = nn.Sequential(*layers, nn.LogSoftmax(dim=1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    window = torch.hann_window(WINDOW, device=device)
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            scores = model(torch.stft(batch[audio], WINDOW, HOP, window=window, return_complex=True).abs().log1p())
            # The loss must not see the padding.
            steps = batch[f"{audio}_length"] // HOP + 1
            targets = [torch.tensor(spell(each), dtype=torch.long) for each in batch[text]]
            letters = torch.tensor([len(each) for each in targets])
            loss = nn.functional.ctc_loss(
                scores.permute(2, 0, 1), torch.cat(targets).to(device), steps, letters, zero_infinity=True
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    best = scores[0, :, : steps[0]].argmax(dim=0).unique_consecutive()
    print(f"said {batch[text][0]!r}, heard {''.join(LETTERS[at] for at in best if at)!r}")


if __name__ == "__main__":
    main()
