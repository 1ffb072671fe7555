"""Pre-training with nothing prepared: the time to the first batch, and a cold mixture of json.gz."""

import gzip
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from compare import frontier
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import TOKENIZER, Inputs, empty

FEW, MANY, ROWS, TEXTS = 64, 10_000, 175, 64
SOURCES = {"web": 0.6, "code": 0.4}
SHARDS, DOCUMENTS = 40, 750
# Shards, and documents in each.
CORPUS = (8, 1500)
BATCH, LENGTH, STEPS = 8, 2048, 1000


def write_shards(folder: Path, lines: Iterator[bytes], count: int, rows: int) -> None:
    """Zephon knows JSON Lines only by this name."""
    folder.mkdir()
    for at in range(count):
        (folder / f"{at:05}.jsonl.gz").write_bytes(gzip.compress(b"".join(itertools.islice(lines, rows)), 6))


def listing(inputs: Inputs, shards: int) -> Path:
    """A folder for each contender, for Zephon writes beside the shards."""
    few, folder = inputs.work / "listing", inputs.scratch()
    if not few.exists():
        write_shards(few, inputs.lines(), FEW, ROWS)
    for at in range(shards):
        os.link(few / f"{at % FEW:05}.jsonl.gz", folder / f"{at:05}.jsonl.gz")
    return folder


def our_start(inputs: Inputs, shards: int, is_listed: bool) -> Iterator[Trial]:
    import shardfeed

    folder = listing(inputs, shards)
    loaders: list[shardfeed.Loader] = []

    def make() -> None:
        options = {"columns": "text", "format": "numpy", "cache_dir": inputs.scratch()}
        loaders.append(shardfeed.Loader(folder, batch_size=TEXTS, shuffle=shardfeed.Streamed(4), **options))

    def reset() -> None:
        while loaders:
            loaders.pop().close()
        os.sync()
        if is_listed:
            make()

    def work(_: bool) -> tuple[float, float | None]:
        if not is_listed:
            make()
        assert len(next(iter(loaders[0]))["text"]) == TEXTS
        return 1, None

    yield Trial(work, reset)


def datasets_start(inputs: Inputs, shards: int) -> Iterator[Trial]:
    import datasets

    pattern = str(listing(inputs, shards) / "*.jsonl.gz")

    def work(_: bool) -> tuple[float, float | None]:
        stream = datasets.load_dataset("json", data_files=pattern, split="train", streaming=True)
        rows = itertools.islice(stream.shuffle(seed=0, buffer_size=4 * ROWS), TEXTS)
        assert len([row["text"] for row in rows]) == TEXTS
        return 1, None

    yield Trial(work)


def zephon_pipeline(folders: dict[Path, float]) -> Any:
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import MixtureSpec, StaticMixtureWorkSource

    return Pipeline(
        StaticMixtureWorkSource(
            datasets=[Dataset.from_path(folder.name, str(folder)) for folder in folders],
            mixture=MixtureSpec({folder.name: weight for folder, weight in folders.items()}),
            chunk_size=1024,
            seed=0,
            shuffle_within_shard=True,
        )
    )


def zephon_start(inputs: Inputs, shards: int) -> Iterator[Trial]:
    folder = listing(inputs, shards)

    def work(_: bool) -> tuple[float, float | None]:
        batch = next(iter(zephon_pipeline({folder: 1.0}).batch(TEXTS).options(runner="inline")))
        assert len(batch.records) == TEXTS
        return 1, None

    yield Trial(work)


def start_suite() -> Suite:
    contenders = []
    for shards in (FEW, MANY):
        size = {"shards": shards}
        contenders += [
            Contender(f"shardfeed, {shards:,} shards", "ours", our_start, size | {"is_listed": False}),
            Contender(f"shardfeed once listed, {shards:,} shards", "ours", our_start, size | {"is_listed": True}),
            Contender(f"datasets streaming, {shards:,} shards", "peer", datasets_start, size),
            Contender(f"Zephon, {shards:,} shards", "peer", zephon_start, size),
        ]
    return Suite(
        "First streamed batch",
        f"From a folder of json.gz shards of {ROWS} rows and an empty cache to {TEXTS} shuffled rows of text. Ours is "
        f"`Streamed(shards=4)`, and `datasets` has a buffer of as many rows. The {MANY:,} shards link to the {FEW}.",
        "starts",
        contenders,
        [
            Ratio(f"shardfeed once listed, {MANY:,}", f"shardfeed once listed, {FEW}"),
            Ratio(f"shardfeed, {MANY:,}", f"datasets streaming, {MANY:,}"),
            Ratio(f"shardfeed, {MANY:,}", f"Zephon, {MANY:,}"),
        ],
        findings=frontier.findings,
    )


def mixture(inputs: Inputs) -> dict[Path, float]:
    folders = {inputs.work / name: weight for name, weight in SOURCES.items()}
    lines = inputs.lines()
    for folder in folders:
        if not folder.exists():
            write_shards(folder, lines, SHARDS, DOCUMENTS)
    return folders


def tokens_in(batches: Iterable[Any]) -> tuple[float, float | None]:
    sizes = [batch.numel() for batch in itertools.islice(batches, STEPS) if str(batch.dtype) == "torch.int64"]
    assert sizes == [BATCH * LENGTH] * STEPS
    return sum(sizes), None


def our_mixture(inputs: Inputs) -> Iterator[Trial]:
    import torch  # noqa: F401

    import shardfeed

    mix, cache = shardfeed.Mix(mixture(inputs)), inputs.scratch()

    def work(_: bool) -> tuple[float, float | None]:
        options = {"tokenizer": TOKENIZER, "seq_len": LENGTH, "cache_dir": cache}
        with shardfeed.Loader(mix, batch_size=BATCH, shuffle=shardfeed.Streamed(2), **options) as loader:
            return tokens_in(batch["input_ids"] for batch in loader)

    yield Trial(work, lambda: empty(cache))


def zephon_batches(folders: dict[Path, float], runner: str) -> Iterator[Any]:
    options = {"tokenizer_id": str(TOKENIZER), "field": "text", "special_tokens": "eos", "add_attention_mask": False}
    tokens = zephon_pipeline(folders).tokenize(parallelism=len(os.sched_getaffinity(0)), **options)
    mixed = tokens.ensure_mixture() if len(folders) > 1 else tokens
    packed = mixed.pack_flat(LENGTH, algorithm="wrap", emit_positions=False)
    return (batch.to_training()["input_ids"] for batch in packed.batch(BATCH).options(runner=runner))


def zephon_mixture(inputs: Inputs, runner: str) -> Iterator[Trial]:
    folders = mixture(inputs)
    yield Trial(lambda _: tokens_in(zephon_batches(folders, runner)))


def mixture_suite() -> Suite:
    return Suite(
        "A cold, streamed mixture",
        f"From two folders of {SHARDS} json.gz shards of {DOCUMENTS} C4 documents, and an empty cache, to {STEPS:,} "
        f"shuffled batches of {BATCH}×{LENGTH} GPT-2 tokens, mixed 60:40 by tokens. Opening and loading the tokenizer "
        "are timed too. Zephon tokenises with the `tokenizers` that transformers installs, on every core.",
        "tokens",
        [
            Contender("shardfeed", "ours", our_mixture),
            *(
                Contender(f"Zephon, {runner}", "peer", zephon_mixture, {"runner": runner}, alone=True)
                for runner in ("threads", "process")
            ),
        ],
        [Ratio("shardfeed", "Zephon", "A cold mixture of json.gz to batches")],
    )


def corpus(inputs: Inputs) -> Path:
    folder = inputs.work / "corpus"
    if not folder.exists():
        write_shards(folder, inputs.lines(), *CORPUS)
    return folder


def all_tokens(batches: Iterable[Any]) -> tuple[float, float | None]:
    return sum(batch.numel() for batch in batches if str(batch.dtype) == "torch.int64"), None


def our_epoch(inputs: Inputs) -> Iterator[Trial]:
    import torch  # noqa: F401

    import shardfeed

    folder, cache = corpus(inputs), inputs.scratch()

    def work(_: bool) -> tuple[float, float | None]:
        options = {"tokenizer": TOKENIZER, "seq_len": LENGTH, "cache_dir": cache}
        with shardfeed.Loader(folder, batch_size=BATCH, shuffle=True, **options) as loader:
            return all_tokens(batch["input_ids"] for batch in loader)

    yield Trial(work, lambda: empty(cache))


def zephon_epoch(inputs: Inputs, runner: str) -> Iterator[Trial]:
    folders = {corpus(inputs): 1.0}
    yield Trial(lambda _: all_tokens(zephon_batches(folders, runner)))


def epoch_suite() -> Suite:
    return Suite(
        "A cold epoch",
        f"From {CORPUS[0]} json.gz shards of {CORPUS[1]:,} C4 documents, and an empty cache, to the last shuffled "
        f"batch of {BATCH}×{LENGTH} GPT-2 tokens. Opening and loading the tokenizer are timed too.",
        "tokens",
        [
            Contender("shardfeed", "ours", our_epoch),
            *(
                Contender(f"Zephon, {runner}", "peer", zephon_epoch, {"runner": runner}, alone=True)
                for runner in ("threads", "process")
            ),
        ],
        [Ratio("shardfeed", "Zephon", "json.gz to the last packed batch")],
    )
