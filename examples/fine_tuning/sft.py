"""Fine-tunes SmolLM2 on chats, packed whole, with loss only on the assistant's turns.

shardfeed inspect chats.jsonl --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --task sft --seq-len 2048
torchrun --standalone --nproc-per-node 2 examples/fine_tuning/sft.py chats.jsonl
"""

import argparse
from typing import Any

import transformers

import shardfeed
from shardfeed.integrations.transformers import Trainer


def main(*argv: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    args = parser.parse_args(argv or None)

    options: dict[str, Any] = {"tokenizer": args.model, "task": "sft", "holdout": {"validation": 0.05}}
    options |= {"seq_len": args.seq_len, "packing": "best_fit", "batch_size": 2}
    trainer = Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(args.model),
        transformers.TrainingArguments(
            "assistant", per_device_train_batch_size=2, num_train_epochs=args.epochs, learning_rate=args.learning_rate
        ),
        train_dataset=shardfeed.Loader(args.source, shuffle=True, **options),
        eval_dataset=shardfeed.Loader(args.source, "validation", **options),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"held-out loss {before:.3f} before, and {after:.3f} after")


if __name__ == "__main__":
    main()
