"""Small seeded datasets as bytes, and reading them back."""

import gzip
import hashlib
import json
import random
import struct
from pathlib import Path

import numpy as np

WORDS = ["the", "of", "shard", "feed", "rank", "node", "cache", "batch", "epoch", "row", "café", "naïve", "数据"]


def write(path, content):
    """Writes bytes or text. An older file is replaced, not changed, so that its readers keep the old content."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(".partial")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    partial.replace(path)
    return path


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def sums(files, algorithm="sha256"):
    """What `sha256sum` or `md5sum` prints for a dict of names and contents."""
    return "".join(f"{hashlib.new(algorithm, content).hexdigest()}  {name}\n" for name, content in files.items())


def gz(content, level=6):
    return gzip.compress(content, level, mtime=0)


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def documents(count, start=0, words=20):
    """Rows of `id` and `text`. A row's text depends on its id alone."""
    ids = range(start, start + count)
    return [{"id": number, "text": " ".join(random.Random(number).choices(WORDS, k=words))} for number in ids]


def shards(count, rows=50, name="part-{:03}.jsonl.gz", start=0):
    """Names and contents of JSON Lines shards that hold `documents(count * rows, start)` in order."""
    pack = gz if name.endswith(".gz") else bytes
    return {name.format(at): pack(jsonl(documents(rows, start + at * rows))) for at in range(count)}


def bulky_rows(size, seed=0):
    """Rows of `id` and `text` whose JSON Lines take about `size` bytes."""
    rng = random.Random(seed)
    return [{"id": number, "text": rng.randbytes(2035).hex()} for number in range(size // 4096)]


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def idx(array):
    """An IDX file of unsigned bytes."""
    array = np.asarray(array, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def read_idx(path):
    content = Path(path).read_bytes()
    content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
    dimensions = content[3]
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(
        struct.unpack_from(f">{dimensions}I", content, 4)
    )


def idx_pair(count, stem="train", seed=0):
    """Names and contents of a gzipped pair of IDX files, with the images and labels in them."""
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(256, size=(count, 28, 28), dtype=np.uint8), rng.integers(10, size=count)
    files = {f"{stem}-images-idx3-ubyte.gz": gz(idx(images)), f"{stem}-labels-idx1-ubyte.gz": gz(idx(labels))}
    return files, images, labels


def tokenizer_files():
    """A word-level tokenizer for `documents`: <unk> is 0, the EOS </s> is 1, and WORDS follow."""
    vocab = {word: number for number, word in enumerate(["<unk>", "</s>", *WORDS])}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": vocab[word], "content": word, **flags} for word in ("<unk>", "</s>")],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"},
        **dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"]),
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", "unk_token": "<unk>"}
    return {"tokenizer.json": json.dumps(tokenizer).encode(), "tokenizer_config.json": json.dumps(config).encode()}


def write_all(folder, files):
    for name, content in files.items():
        write(Path(folder, name), content)
    return Path(folder)


def read_rows(source, **options):
    """One epoch of a Loader, as a list of dicts."""
    import shardfeed

    rows = []
    with shardfeed.Loader(str(source), **{"batch_size": 256, "format": "numpy", **options}) as loader:
        for batch in loader:
            columns = [column.tolist() if isinstance(column, np.ndarray) else column for column in batch.values()]
            rows += [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]
    return rows


def files_of(manifest, split="train"):
    """Names and digests of a split's files, in order."""
    return {file["name"]: file["sha256"] for file in manifest["splits"][split]["files"]}


def digests(files):
    return {name: sha256(content) for name, content in files.items()}
