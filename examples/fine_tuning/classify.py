"""Fine-tunes BERT on one CSV with the columns `text` and `label`, and scores it on a tenth that is held out.

torchrun --standalone --nproc-per-node 2 examples/fine_tuning/classify.py reviews.csv
"""

import argparse
from typing import Any

import transformers

import shardfeed
from shardfeed.integrations.transformers import Trainer


def accuracy(evaluation: transformers.EvalPrediction) -> dict[str, float]:
    is_right = evaluation.predictions.argmax(-1) == evaluation.label_ids
    return {"accuracy": is_right.mean(), "examples": len(is_right)}


def main(*argv: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=3e-5)
    args = parser.parse_args(argv or None)

    options: dict[str, Any] = {"tokenizer": args.model, "columns": ["label"], "holdout": {"validation": 0.1}}
    options |= {"max_length": 256, "padding": "longest", "batch_size": 8}
    settings = transformers.TrainingArguments(
        "classifier", num_train_epochs=args.epochs, learning_rate=args.learning_rate, save_strategy="no"
    )
    trainer = Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=args.classes),
        settings,
        train_dataset=shardfeed.Loader(args.source, shuffle=shardfeed.ByLength(8 * settings.world_size), **options),
        eval_dataset=shardfeed.Loader(args.source, "validation", **options),
        compute_metrics=accuracy,
    )
    trainer.train()
    scores = trainer.evaluate()
    if trainer.is_world_process_zero():
        print(f"accuracy {scores['eval_accuracy']:.1%} on {scores['eval_examples']} examples")


if __name__ == "__main__":
    main()
