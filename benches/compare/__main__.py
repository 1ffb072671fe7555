"""Measures shardfeed, its peers and the limits in one run, and writes docs/benchmarks.md and its chart."""

import argparse
import fcntl
import importlib.metadata
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from support import RELEASE, REPO

from compare import (
    arrays,
    audio,
    disk,
    fashion,
    fetching,
    images,
    inputs,
    many_shards,
    media,
    mixing,
    own_code,
    packed,
    preparing,
    report,
    resume,
    scaling,
    streaming,
    token_files,
    tuning,
)
from compare.harness import Suite, measure

PAGE, MARK = REPO / "docs/benchmarks.md", "<!-- `make bench` writes all that follows. -->\n"
PEERS = [
    "torch",
    "torchvision",
    "datasets",
    "litdata",
    "webdataset",
    "zephon",
    "grain",
    "nvidia-dali-cuda120",
    "spdl",
    "soundfile",
    "soxr",
    "ray",
    "transformers",
    "trl",
    "huggingface_hub",
    "pyarrow",
    "numpy",
]
MIXING = "How well windows mix"
UNSHARE = ["unshare", "--net", "--map-root-user"]
SET_INTERFACE_FLAGS, UP = 0x8914, 0x1


def suites(isolated: bool) -> dict[str, Suite]:
    return {
        "fashion": fashion.suite(with_ray=isolated),
        "tables": preparing.tables_suite(),
        "tokens": preparing.tokens_suite(),
        "smollm2": preparing.other_tokens_suite("SmolLM2", inputs.CHAT_TOKENIZER, "also splits digits"),
        "bert": preparing.other_tokens_suite("BERT", inputs.BERT_TOKENIZER, "is WordPiece"),
        "t5": preparing.other_tokens_suite("T5", inputs.T5_TOKENIZER, "is Unigram"),
        "packed": packed.suite(),
        "hundred": many_shards.suite(),
        "cold": disk.cold_suite(),
        "beyond": disk.beyond_memory_suite(),
        "mixture": packed.mixture_suite(),
        "start": streaming.start_suite(),
        "epoch": streaming.epoch_suite(),
        "streamed": streaming.mixture_suite(),
        "megatron": token_files.megatron_suite(),
        "mds": token_files.mds_suite(),
        "npy": arrays.suite(),
        "chats": tuning.chats_suite(),
        "padded": tuning.padded_suite(),
        "images": images.suite(),
        "randaugment": images.rand_augment_suite(),
        "simclr": images.simclr_suite(),
        "audio": audio.suite(),
        "callables": own_code.callables_suite(),
        "dataset": own_code.dataset_suite(),
        "where": own_code.where_suite(),
        "bucket": media.suite(),
        "download": fetching.download_suite(),
        "small": fetching.small_files_suite(),
        "throttled": fetching.throttled_suite(),
        "warm": fetching.warm_suite(),
        "resume": resume.suite(),
        "ranks": scaling.ranks_suite(),
        "rows": scaling.rows_suite(),
        "shards": scaling.shards_suite(),
        "columns": scaling.columns_suite(),
        "sources": scaling.sources_suite(),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=suites(True), help="measure only these suites, and print them")
    parser.add_argument("--update", action="store_true", help="with --only, rewrite their parts of the page too")
    parser.add_argument("--c4", type=Path, help="a folder with C4's json.gz shards, of which the first four are used")
    parser.add_argument("--images", type=Path, help="a WebDataset shard with .jpg members")
    parser.add_argument("--about", default="", help="a sentence on those inputs, for the page")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def leave_the_network() -> None:
    """Starts again with only loopback, so that no peer calls home."""
    if shutil.which("unshare") and subprocess.run([*UNSHARE, "true"]).returncode == 0:
        os.execvp("unshare", [*UNSHARE, sys.executable, "-m", "compare", *sys.argv[1:], "--isolated"])
    print("warning: cannot make a network namespace, so Ray Data is left out", file=sys.stderr)


def c4_shards(folder: Path | None, work: Path) -> list[Path]:
    if folder is None:
        folder = work / "c4"
        folder.mkdir()
        inputs.run(RELEASE / "shardfeed-testkit", "c4", folder, 4, 45_000, 0)
    shards = sorted(path for path in folder.resolve().rglob("*.json.gz") if "validation" not in path.name)[:4]
    return shards if len(shards) > 1 else sys.exit(f"error: `{folder}` must hold at least two json.gz shards")


def describe(given: inputs.Inputs, args: argparse.Namespace) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PEERS)
    size = sum(shard.stat().st_size for shard in given.shards)
    about = args.about or " ".join(
        f"The {what} are {'synthetic' if path is None else 'from `' + path.name + '`'}."
        for what, path in [("C4 shards", args.c4), ("JPEGs", args.images)]
    )
    shards = f"There are {len(given.shards)} C4 shards, of {size / 1e6:.0f} MB in all."
    return f"Measured on {machine}, with {versions}.\n\n{shards} {about}"


def mixing_section(given: inputs.Inputs) -> str:
    return f"### {MIXING}\n\n{mixing.METHOD}\n\n{report.table(mixing.table(given))}"


def rewrite_page(title: str, section: str, rows: report.Rows, given: inputs.Inputs, args: argparse.Namespace) -> None:
    """Puts in one suite's results, and keeps the others'."""
    head, _, old = PAGE.read_text().partition(MARK)
    every = suites(args.isolated).values()
    measured = [(suite, rows if suite.title == title else report.ratios_in(old, suite)) for suite in every]
    sections = [section if suite.title == title else report.section_of(old, suite.title) for suite in every]
    # It is counted and not timed, so it changes only with the orders.
    sections.append(report.section_of(old, MIXING) or mixing_section(given))
    parts = ["## Results", describe(given, args), report.summary(measured), *filter(None, sections)]
    PAGE.write_text(head + MARK + "\n" + "\n\n".join(parts) + "\n")
    PAGE.with_suffix(".svg").write_text(report.chart(measured))


def main() -> None:
    args = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin"
    if missing := [
        name for name in ("curl", "aria2c", "nginx", "openssl", "rclone", "s5cmd") if not shutil.which(name)
    ]:
        hint = "apt-get install curl aria2 nginx-light openssl, and rclone and s5cmd from conda-forge"
        sys.exit(f"error: {', '.join(missing)} not found\nhint: {hint}")
    if args.isolated:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))
    else:
        inputs.download()
        leave_the_network()
    for name in [name for name in os.environ if name.startswith("SHARDFEED_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "HF_HUB_OFFLINE"], "1")
    os.environ |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}

    with tempfile.TemporaryDirectory(prefix="bench-", dir=REPO / "build") as work:
        os.environ["HF_HOME"] = f"{work}/huggingface"
        given = inputs.Inputs(Path(work), c4_shards(args.c4, Path(work)), args.images and args.images.resolve())
        for name, suite in suites(args.isolated).items():
            if name in (args.only or [name]):
                print(suite.title, file=sys.stderr, flush=True)
                results = measure(suite, given, args.rounds)
                section = f"{report.section(suite, results)}\n\n{suite.findings(given)}".strip()
                rows = report.ratios(suite, results)
                print(section, report.summary([(suite, rows)]), sep="\n\n", end="\n\n", flush=True)
                if args.update or not args.only:
                    rewrite_page(suite.title, section, rows, given, args)


if __name__ == "__main__":
    main()
