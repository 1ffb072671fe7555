"""Fine-tuning: from chats to packed batches, and padded batches."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from compare import batches, preparing
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import CHAT_TOKENIZER, Inputs, empty

CHATS, SEQ_LEN = 20_000, 2048
ROWS, BATCH, MAX_LENGTH = 20_000, 32, 512
PADDED = {"tokenizer": CHAT_TOKENIZER, "max_length": MAX_LENGTH, "batch_size": BATCH}


def texts(inputs: Inputs) -> Iterator[str]:
    return (json.loads(line)["text"] for line in inputs.lines())


def written(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    if not path.exists():
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chats(inputs: Inputs) -> Path:
    """Of one to four exchanges, cut from the documents."""
    documents, rng = texts(inputs), np.random.default_rng(0)

    def turn(role: str, most: int) -> dict[str, str]:
        return {"role": role, "content": next(documents)[: rng.integers(20, most)].strip()}

    def turns() -> list[dict[str, str]]:
        return [each for _ in range(rng.integers(1, 5)) for each in (turn("user", 400), turn("assistant", 2000))]

    return written(inputs.work / "chats.jsonl", ({"messages": turns()} for _ in range(CHATS)))


def documents(inputs: Inputs) -> Path:
    return written(inputs.work / "texts.jsonl", ({"text": text} for text in itertools.islice(texts(inputs), ROWS)))


def same_tokenizer() -> Any:
    """`AutoTokenizer` would leave out the file's splitting of digits."""
    import transformers

    return transformers.PreTrainedTokenizerFast.from_pretrained(CHAT_TOKENIZER)


def packed_trial(inputs: Inputs, name: str, prepare: Any) -> Trial:
    """`prepare(folder)` gives the number of sequences, and each one's or each batch's labels."""
    folder = inputs.scratch()

    def run(check: bool) -> tuple[float, float | None]:
        sequences, labels = prepare(folder)
        (inputs.work / f"{name}.sequences").write_text(str(sequences))
        return CHATS, sum(int((np.asarray(each) != -100).sum()) for each in labels) if check else None

    return Trial(run, lambda: empty(folder))


def our_chats(inputs: Inputs) -> Iterator[Trial]:
    import shardfeed

    source = chats(inputs)

    def prepare(folder: Path) -> tuple[int, Iterable[Any]]:
        options: dict[str, Any] = {"tokenizer": CHAT_TOKENIZER, "seq_len": SEQ_LEN, "packing": "best_fit"}
        with shardfeed.Loader(source, task="sft", batch_size=8, shuffle=True, cache_dir=folder, **options) as loader:
            return loader.num_samples, [batch["labels"] for batch in loader]

    yield packed_trial(inputs, "ours", prepare)


def their_chats(inputs: Inputs) -> Iterator[Trial]:
    import transformers
    import trl

    source, tokenizer = chats(inputs), same_tokenizer()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))

    def prepare(folder: Path) -> tuple[int, Iterable[Any]]:
        options = {"max_length": SEQ_LEN, "packing": True, "assistant_only_loss": True, "dataset_num_proc": 2}
        settings = trl.SFTConfig(str(folder), use_cpu=True, bf16=False, report_to="none", **options)
        rows = preparing.load([source], folder)
        packed = trl.SFTTrainer(model, settings, train_dataset=rows, processing_class=tokenizer).train_dataset
        return len(packed), (row["labels"] for row in packed)

    yield packed_trial(inputs, "theirs", prepare)


def chats_suite() -> Suite:
    return Suite(
        "Chats to packed batches",
        f"A JSONL of {CHATS:,} chats, from an empty cache, with SmolLM2's tokenizer, loss on the assistant's turns and "
        f"best-fit sequences of {SEQ_LEN}. shardfeed finds the turns without tags, and also reads an epoch of batches. "
        "TRL's time is that of `load_dataset` and `SFTTrainer`'s constructor.",
        "chats",
        [Contender("shardfeed", "ours", our_chats), Contender("TRL, 2 processes", "peer", their_chats)],
        [Ratio("shardfeed", "TRL", "Chats to packed batches")],
        findings=describe_sequences,
    )


def describe_sequences(inputs: Inputs) -> str:
    ours, theirs = (int((inputs.work / f"{name}.sequences").read_text()) for name in ("ours", "theirs"))
    return f"shardfeed makes {ours:,} sequences and TRL {theirs:,}."


def padded_epochs(loader: Iterable[Any]) -> Trial:
    def run(check: bool) -> tuple[float, float | None]:
        rows = total = 0
        for batch in loader:
            rows += len(batch["input_ids"])
            total += int((batch["input_ids"] * batch["attention_mask"]).sum()) if check else 0
        return rows, total if check else None

    return Trial(run)


def our_padding(inputs: Inputs, by_length: bool) -> Iterator[Trial]:
    import shardfeed

    shuffle = shardfeed.ByLength(BATCH) if by_length else True
    with batches.loader(inputs, documents(inputs), padding="longest", shuffle=shuffle, **PADDED) as loader:
        yield padded_epochs(loader)


def their_padding(inputs: Inputs, workers: int) -> Iterator[Trial]:
    import transformers

    tokenizer = same_tokenizer()
    rows = preparing.load([documents(inputs)], inputs.scratch()).map(
        lambda batch: tokenizer(batch["text"], truncation=True, max_length=MAX_LENGTH), batched=True
    )
    collate = transformers.DataCollatorWithPadding(tokenizer)
    yield padded_epochs(
        batches.data_loader(rows.remove_columns("text"), BATCH, workers, shuffle=True, collate_fn=collate)
    )


def padded_suite() -> Suite:
    return Suite(
        "Padded batches",
        f"One shuffled epoch of {ROWS:,} tokenised C4 documents, cut at {MAX_LENGTH} tokens, in batches of {BATCH} "
        "that are padded to their longest.",
        "rows",
        [
            Contender("shardfeed, shuffled", "ours", our_padding, {"by_length": False}),
            Contender("shardfeed, ByLength", "ours", our_padding, {"by_length": True}),
            *(
                Contender(f"DataCollatorWithPadding, {n} workers", "peer", their_padding, {"workers": n})
                for n in (0, 2)
            ),
        ],
        [Ratio("shardfeed, shuffled", "DataCollatorWithPadding")],
        findings=describe_real_tokens,
    )


def describe_real_tokens(inputs: Inputs) -> str:
    import shardfeed

    def share(source: Path, **options: Any) -> str:
        options = {"format": "numpy", "cache_dir": inputs.cache, "shuffle": True, "pad_id": 2**31, **options}
        with shardfeed.Loader(source, **options) as loader:
            counts = np.sum([[(batch["input_ids"] != 2**31).sum(), batch["input_ids"].size] for batch in loader], 0)
        return f"{counts[0] / counts[1]:.1%}"

    def shares(source: Path, **options: Any) -> str:
        plain = share(source, padding="longest", **options)
        grouped = share(source, padding="longest", shuffle=shardfeed.ByLength(BATCH), **options)
        packed = share(source, seq_len=SEQ_LEN, packing="best_fit", **options)
        return f"{plain} with plain padding, {grouped} with `ByLength(size={BATCH})` and {packed} with best-fit"

    of_chats = shares(chats(inputs), task="sft", **PADDED | {"max_length": SEQ_LEN})
    return f"The share of real tokens is {shares(documents(inputs), **PADDED)}. For the chats above it is {of_chats}."
