"""Packs several corpora into one weighted stream, and shows that a resume on three ranks goes on exactly, with
equal weights from the step after.

python examples/mixture.py --tokenizer gpt2 web.manifest.json=0.7 'code/*.jsonl.gz=0.3'
"""

import argparse
import itertools

import numpy as np

import shardfeed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", metavar="SOURCE=WEIGHT")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--seq-len", type=int, default=2048)
    args = parser.parse_args()
    weights = {source: float(weight) for source, _, weight in (each.rpartition("=") for each in args.sources)}
    mix = shardfeed.Mix(weights, epoch_size=1_000_000)
    options = {"tokenizer": args.tokenizer, "seq_len": args.seq_len, "shuffle": True, "format": "numpy", "index": True}

    loader = shardfeed.Loader(mix, batch_size=12, **options)
    batches = iter(loader)
    drawn = np.concatenate([batch["source"] for batch in itertools.islice(batches, 50)])
    for source, count in zip(weights, np.bincount(drawn, minlength=len(weights)), strict=True):
        print(f"{count / len(drawn):.1%} of the first {len(drawn)} sequences are from {source}")

    later = mix.then(dict.fromkeys(weights, 1), at=loader.position + 12)
    ranks = [shardfeed.Loader(later, batch_size=4, rank=rank, world_size=3, **options) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(loader.state_dict())
    steps = zip(*ranks, strict=True)
    resumed = np.concatenate([batch["input_ids"] for batch in next(steps)])
    print("three ranks resume with the same next step:", np.array_equal(resumed, next(batches)["input_ids"]))
    drawn = np.concatenate([batch["source"] for step in itertools.islice(steps, 50) for batch in step])
    print("then the sources give", *np.bincount(drawn), "sequences")


if __name__ == "__main__":
    main()
