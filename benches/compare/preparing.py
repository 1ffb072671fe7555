"""From json.gz to tables, and to tokens."""

import gzip
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import NEW_TOKENIZERS, SHARDFEED, TOKENIZER, Inputs, empty, run

EOS, THREADS = 50256, len(os.sched_getaffinity(0))


def into_empty_folder(inputs: Inputs, work: Callable[[Path], int]) -> Trial:
    """`work` returns its rows or tokens, on which all must agree."""
    folder = inputs.scratch()
    return Trial(lambda _: (work(folder),) * 2, lambda: empty(folder))


def prefetch(inputs: Inputs, sources: list[Path], tokenizer: Path | None = None) -> Trial:
    options = ["--json", *(["--tokenizer", tokenizer] if tokenizer else [])]
    unit = "tokens" if tokenizer else "rows"

    def work(folder: Path) -> int:
        return json.loads(run(SHARDFEED, "prefetch", *sources, *options, "--cache-dir", folder))["splits"]["train"][
            unit
        ]

    return into_empty_folder(inputs, work)


def our_tables(inputs: Inputs) -> Iterator[Trial]:
    yield prefetch(inputs, inputs.shards)


def our_tokens(inputs: Inputs, tokenizer: Path = TOKENIZER) -> Iterator[Trial]:
    yield prefetch(inputs, inputs.shards[:1], tokenizer)


def load(shards: list[Path], folder: Path, processes: int | None = None) -> Any:
    import datasets

    files = list(map(str, shards))
    return datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(folder), num_proc=processes)


def load_dataset(inputs: Inputs, processes: int | None) -> Iterator[Trial]:
    yield into_empty_folder(inputs, lambda folder: len(load(inputs.shards, folder, processes)))


def pyarrow_tables(inputs: Inputs) -> Iterator[Trial]:
    import pyarrow.feather
    import pyarrow.json

    pyarrow.set_cpu_count(THREADS)

    def convert(shard: Path, folder: Path) -> int:
        table = pyarrow.json.read_json(shard)
        pyarrow.feather.write_feather(table, folder / shard.name, compression="uncompressed")
        return len(table)

    with ThreadPoolExecutor(THREADS) as pool:
        yield into_empty_folder(
            inputs, lambda folder: sum(pool.map(lambda shard: convert(shard, folder), inputs.shards))
        )


def inflate(inputs: Inputs) -> Iterator[Trial]:
    import pyarrow

    rows = sum(1 for shard in inputs.shards for _ in gzip.decompress(shard.read_bytes()).splitlines())

    def drain(shard: Path) -> None:
        with pyarrow.input_stream(shard, "gzip") as stream:
            while stream.read(1 << 20):
                pass

    with ThreadPoolExecutor(THREADS) as pool:
        yield Trial(lambda _: (list(pool.map(drain, inputs.shards)) and rows, None))


def datasets_map(inputs: Inputs, tokenizer: Path = TOKENIZER) -> Iterator[Trial]:
    import pyarrow.compute
    from transformers import AutoTokenizer

    def work(folder: Path) -> int:
        live = AutoTokenizer.from_pretrained(tokenizer)
        table = load(inputs.shards[:1], folder)
        eos = live.eos_token_id

        def encode(batch: dict[str, list[str]]) -> dict[str, Any]:
            documents = live(batch["text"], return_attention_mask=False)["input_ids"]
            return {"ids": [ids if eos is None or ids[-1:] == [eos] else [*ids, eos] for ids in documents]}

        table = table.map(encode, batched=True, num_proc=2, remove_columns=table.column_names)
        return pyarrow.compute.sum(pyarrow.compute.list_value_length(table.data["ids"])).as_py()

    yield into_empty_folder(inputs, work)


def script(inputs: Inputs, only_tokenise: bool = False) -> Iterator[Trial]:
    """Reading overlaps tokenising, which uses every core, and the ids never become Python integers."""
    sys.path.insert(0, str(NEW_TOKENIZERS))
    import pyarrow.json
    import tokenizers

    def texts() -> Iterator[list[str]]:
        blocks = pyarrow.json.open_json(inputs.shards[0], pyarrow.json.ReadOptions(block_size=4 << 20))
        return (block["text"].to_pylist() for block in blocks)

    def work(folder: Path, blocks: Iterable[list[str]]) -> int:
        tokenizer, end = (
            tokenizers.Tokenizer.from_file(TOKENIZER / "tokenizer.json").compile(),
            np.array([EOS], np.uint32),
        )
        with (folder / "tokens").open("wb") as file, ThreadPoolExecutor(1) as pool:

            def store(encodings: Any) -> int:
                if only_tokenise:
                    return sum(map(len, encodings)) + len(encodings)
                ids = np.concatenate([part for each in encodings for part in (np.from_dlpack(each.ids_dlpack), end)])
                return file.write(ids.astype(np.uint16)) // 2

            return sum(done.result() for done in [pool.submit(store, tokenizer.encode_batch(each)) for each in blocks])

    in_memory = list(texts()) if only_tokenise else None
    yield into_empty_folder(inputs, lambda folder: work(folder, in_memory or texts()))


def tables_suite() -> Suite:
    return Suite(
        "json.gz to tables",
        "All C4 shards from local files into an empty cache. Only shardfeed hashes its input. None syncs its output.",
        "rows",
        [
            Contender("shardfeed prefetch", "ours", our_tables),
            Contender("load_dataset", "peer", load_dataset, {"processes": None}),
            Contender("load_dataset, 2 processes", "peer", load_dataset, {"processes": 2}),
            Contender("pyarrow.json, a thread a core", "peer", pyarrow_tables),
            Contender("zlib's inflating alone, a thread a core", "limit", inflate),
        ],
        [Ratio("shardfeed", ("load_dataset", "pyarrow"), "json.gz to tables"), Ratio("shardfeed", "load_dataset")],
    )


def tokens_suite() -> Suite:
    return Suite(
        "json.gz to tokens",
        "One C4 shard to GPT-2 ids on disk, ready to pack, including the time to load the tokenizer.",
        "tokens",
        [
            Contender("shardfeed prefetch --tokenizer", "ours", our_tokens),
            Contender("datasets.map, 2 processes", "peer", datasets_map),
            Contender("a script with pyarrow and tokenizers 1.0", "peer", script),
            Contender("tokenizers 1.0 alone, on text in RAM", "limit", script, {"only_tokenise": True}),
        ],
        [Ratio("shardfeed", "datasets.map"), Ratio("shardfeed", ("datasets", "a script"), "json.gz to GPT-2 tokens")],
    )


def other_tokens_suite(family: str, tokenizer: Path, trait: str) -> Suite:
    return Suite(
        f"json.gz to {family}'s tokens",
        f"The same with {family}'s tokenizer, which {trait}.",
        "tokens",
        [
            Contender("shardfeed prefetch --tokenizer", "ours", our_tokens, {"tokenizer": tokenizer}),
            Contender("datasets.map, 2 processes", "peer", datasets_map, {"tokenizer": tokenizer}),
        ],
        [Ratio("shardfeed", "datasets.map")],
    )
