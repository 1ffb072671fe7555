"""Direct preference optimisation on rows with `chosen`, `rejected` and maybe `prompt`.

torchrun --standalone --nproc-per-node 2 examples/fine_tuning/preference.py preferences.jsonl
"""

import argparse
import copy
from typing import Any

import torch
import transformers
from accelerate import Accelerator
from torch.nn import functional

import shardfeed

BETA = 0.1


def advantage(model: Any, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """For each row, how much likelier the model finds the chosen answer than the rejected one, as a logarithm."""
    surprise = {}
    for side in ("chosen", "rejected"):
        logits = model(batch[f"{side}_input_ids"], attention_mask=batch[f"{side}_attention_mask"]).logits
        each = functional.cross_entropy(logits[:, :-1].mT, batch[f"{side}_labels"][:, 1:], reduction="none")
        surprise[side] = each.sum(1)
    return surprise["rejected"] - surprise["chosen"]


def main(*argv: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-6)
    args = parser.parse_args(argv or None)

    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    loader = shardfeed.Loader(
        args.source,
        tokenizer=args.model,
        task="preference",
        max_length=1024,
        padding="longest",
        padding_side="right",
        batch_size=4,
        shuffle=True,
        drop_last=True,
        device=accelerator.device,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    reference = copy.deepcopy(model).to(accelerator.device).requires_grad_(False)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), args.learning_rate))
    for epoch in range(1, args.epochs + 1):
        for batch in loader:
            loss = -functional.logsigmoid(BETA * (advantage(model, batch) - advantage(reference, batch))).mean()
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
        accelerator.print(f"epoch {epoch}: preference loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
