"""The data that the suites read, and the shardfeed command."""

import contextlib
import gzip
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from support import RELEASE, REPO

FASHION = REPO / "build/fashion-mnist"
TOKENIZER = REPO / "build/tokenizers/openai-community/gpt2"
CHAT_TOKENIZER = REPO / "build/tokenizers/HuggingFaceTB/SmolLM2-135M-Instruct"
BERT_TOKENIZER = REPO / "build/tokenizers/google-bert/bert-base-uncased"
T5_TOKENIZER = REPO / "build/tokenizers/google-t5/t5-small"
# transformers needs the older line, so this one lives apart.
NEW_TOKENIZERS = REPO / "build/tokenizers-1.0"
SHARDFEED = RELEASE / "shardfeed"


@dataclass(frozen=True)
class Inputs:
    work: Path
    shards: list[Path]
    images: Path | None

    @property
    def log(self) -> Path:
        return self.work / "log"

    @property
    def cache(self) -> Path:
        """For the suites that read a warm cache."""
        return self.work / "cache"

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def lines(self) -> Iterator[bytes]:
        """The shards' rows, again and again."""
        for shard in itertools.cycle(self.shards):
            with gzip.open(shard) as lines:
                yield from lines

    def small_shards(self, count: int, rows: int) -> Path:
        folder = self.work / f"{count}-shards"
        if not folder.exists():
            folder.mkdir()
            lines = self.lines()
            for at in range(count):
                (folder / f"{at:05}.json.gz").write_bytes(gzip.compress(b"".join(itertools.islice(lines, rows)), 1))
        return folder


def download() -> None:
    """All that needs the network."""
    subprocess.run([sys.executable, REPO / "tools/fashion_mnist.py", FASHION], check=True)
    for folder in (TOKENIZER, CHAT_TOKENIZER, BERT_TOKENIZER, T5_TOKENIZER):
        if not (folder / "tokenizer.json").exists():
            import huggingface_hub

            for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
                huggingface_hub.hf_hub_download("/".join(folder.parts[-2:]), name, local_dir=folder)
    if not NEW_TOKENIZERS.exists():
        install = ["uv", "pip", "install", "--quiet", "--system-certs", "--no-deps", "--python", sys.executable]
        subprocess.run([*install, "--target", NEW_TOKENIZERS, "tokenizers>=1,<2"], check=True)


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def empty(folder: Path) -> None:
    """Also flushes the disk, so that nobody pays for another's writes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()


def set_aside(folder: Path) -> None:
    """As `empty`, for many files: ext4 without a journal is slow to create them just after it has deleted as many."""
    folder.rename(tempfile.mkdtemp(dir=folder.parent))
    folder.mkdir()
    os.sync()


@contextlib.contextmanager
def daemon(inputs: Inputs, *source: object) -> Iterator[str]:
    socket = str(inputs.scratch() / "socket")
    command = [SHARDFEED, "serve", *source, "--socket", socket, "--cache-dir", inputs.cache]
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            run(SHARDFEED, "wait", "--socket", socket)
            yield socket
        finally:
            process.terminate()
