"""Pre-trains a small language model on packed tokens, offline, from a manifest.

    shardfeed prefetch c4 --max-shards 1 --tokenizer gpt2 -o c4.manifest.json
    torchrun --standalone --nproc-per-node 2 examples/c4_pretrain.py c4.manifest.json --checkpoint run.pt

Run it again, on any number of ranks, and it goes on from the checkpoint with the sequences that come next.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import shardfeed

HEADS = 4
IGNORED = -100


class LanguageModel(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int, depth: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(seq_len, width)
        layer = nn.TransformerEncoderLayer(width, HEADS, 4 * width, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, depth, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, input_ids: Tensor, position_ids: Tensor) -> Tensor:
        """The loss. A token sees, and predicts, only its own document."""
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        distance = places[:, None] - places
        hidden = (distance < 0) | (distance > position_ids[:, :, None])
        states = self.layers(self.tokens(input_ids) + self.positions(position_ids), hidden.repeat_interleave(HEADS, 0))
        targets = input_ids.masked_fill(position_ids == 0, IGNORED)[:, 1:]
        return functional.cross_entropy(
            self.head(states[:, :-1]).flatten(0, 1), targets.flatten(), ignore_index=IGNORED
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", nargs="?", help="written by `prefetch --tokenizer`; else $SHARDFEED_SOURCE")
    parser.add_argument("--checkpoint", type=Path, help="resumed from if it exists, and written at the end")
    parser.add_argument("--steps", type=int, default=100, help="to take in this run")
    parser.add_argument("--batch-size", type=int, default=4, help="sequences for each rank")
    parser.add_argument("--seq-len", type=int, default=256)
    parser.add_argument("--vocab-size", type=int, default=50_257, help="the default is GPT-2's")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--depth", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    loader = shardfeed.Loader(
        args.manifest,
        batch_size=args.batch_size,
        seq_len=args.seq_len,
        position_ids=True,
        shuffle=True,
        drop_last=True,
        device=device,
        offline=True,
    )

    torch.manual_seed(0)
    model = DistributedDataParallel(LanguageModel(args.vocab_size, args.seq_len, args.width, args.depth).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    step = 0
    if args.checkpoint and args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]

    last = step + args.steps
    while step < last:
        for batch in loader:
            loss = model(**batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if dist.get_rank() == 0 and (step == 1 or step % 10 == 0 or step == last):
                print(f"step {step} loss {loss.item():.4f}", flush=True)
            if step == last:
                break

    if args.checkpoint and dist.get_rank() == 0:
        states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
        partial = args.checkpoint.with_name(f"{args.checkpoint.name}.partial")
        torch.save({**states, "step": step}, partial)
        partial.replace(args.checkpoint)
    loader.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
