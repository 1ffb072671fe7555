"""On two ranks: the stock Trainer takes a Dataset, and TRL's trainers its `to_datasets()`. Records the rows seen."""

import json
import os
from pathlib import Path

import transformers
import trl
from tokenizers import Tokenizer, models, pre_tokenizers

import shardfeed

WORDS = ["<eos>", "<unk>", "good", "bad", *(f"row{at}" for at in range(24))]
FIRST_ROW = WORDS.index("row0")
ARGUMENTS = {
    "per_device_train_batch_size": 3,
    "num_train_epochs": 1,
    "use_cpu": True,
    "save_strategy": "no",
    "report_to": [],
    "ddp_backend": "gloo",
}

backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>", pad_token="<eos>")


def model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(WORDS), **sizes))


def rows_seen(trainer):
    seen, step = [], trainer.training_step

    def recorded(model, inputs, *args, **kwargs):
        seen.extend({id - FIRST_ROW for id in inputs["input_ids"].flatten().tolist() if id >= FIRST_ROW})
        return step(model, inputs, *args, **kwargs)

    trainer.training_step = recorded
    trainer.train()
    return seen


def dataset(columns, **options):
    return shardfeed.Dataset(os.environ["ROWS"], columns=columns, **options)


stock = transformers.Trainer(
    model(),
    transformers.TrainingArguments("out", dataloader_num_workers=1, **ARGUMENTS),
    transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    dataset("input_ids", tokenizer=tokenizer),
)
ARGUMENTS |= {"bf16": False, "gradient_checkpointing": False}
tuned = trl.SFTTrainer(
    model(), trl.SFTConfig("out", **ARGUMENTS), train_dataset=dataset("text").to_datasets(), processing_class=tokenizer
)
preferred = trl.DPOTrainer(
    model(),
    model(),
    trl.DPOConfig("out", **ARGUMENTS),
    train_dataset=dataset(["prompt", "chosen", "rejected"]).to_datasets(),
    processing_class=tokenizer,
)
seen = {"Trainer": rows_seen(stock), "SFTTrainer": rows_seen(tuned), "DPOTrainer": rows_seen(preferred)}
Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(seen))
