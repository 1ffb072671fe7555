#!/usr/bin/env python3
"""Put the four FashionMNIST files, byte for byte as upstream publishes them, in a folder.

They come from Debian's dataset-fashion-mnist if it is installed or apt can download it, and else from upstream.
Debian keeps upstream's compressed streams but strips the name and time from each gzip header, so those are put back.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PACKAGE = "dataset-fashion-mnist"
UPSTREAM = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
BUILD = Path(__file__).resolve().parent.parent / "build"
GZIP_HEADER_BYTES = 10
GZIP_FLAG_NAME = 8


class File(NamedTuple):
    name: str
    gzip_time: int
    sha256: str

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


FILES = [
    File("train-images-idx3-ubyte.gz", 1504176606, "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"),
    File("train-labels-idx1-ubyte.gz", 1504176606, "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"),
    File("t10k-images-idx3-ubyte.gz", 1504176627, "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"),
    File("t10k-labels-idx1-ubyte.gz", 1504176627, "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
]


def restore(file: File, stripped: bytes) -> bytes:
    header = bytearray(stripped[:GZIP_HEADER_BYTES])
    header[3:8] = bytes([GZIP_FLAG_NAME]) + file.gzip_time.to_bytes(4, "little")
    return b"".join([header, file.name.removesuffix(".gz").encode(), b"\0", stripped[GZIP_HEADER_BYTES:]])


def read_package(paths: list[Path]) -> dict[File, bytes]:
    by_name = {path.name: path for path in paths}
    return {file: restore(file, by_name[file.name].read_bytes()) for file in FILES if file.name in by_name}


def run(*command: str, cwd: str | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout


def from_installed_package() -> dict[File, bytes]:
    return read_package([Path(line) for line in run("dpkg", "-L", PACKAGE).splitlines()])


def from_downloaded_package() -> dict[File, bytes]:
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        run("apt-get", "download", PACKAGE, cwd=scratch)
        for package in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "-x", str(package), f"{scratch}/root")
        return read_package(list(Path(scratch).rglob("*.gz")))


def from_upstream() -> dict[File, bytes]:
    contents = {}
    for file in FILES:
        with urllib.request.urlopen(f"{UPSTREAM}/{file.name}", timeout=60) as reply:
            contents[file] = reply.read()
    return contents


SOURCES: dict[str, Callable[[], dict[File, bytes]]] = {
    "the installed package": from_installed_package,
    "apt": from_downloaded_package,
    UPSTREAM: from_upstream,
}


def obtain() -> dict[File, bytes]:
    failures = []
    for name, source in SOURCES.items():
        try:
            contents = source()
        except OSError as cause:
            failures.append(f"  {name}: {cause}")
            continue
        wrong = [file.name for file in FILES if not file.matches(contents.get(file, b""))]
        if not wrong:
            return contents
        failures.append(f"  {name}: missing or not upstream's bytes: {', '.join(wrong)}")
    hint = f"hint: run `apt-get update`, or install {PACKAGE}"
    sys.exit("\n".join(["error: cannot get FashionMNIST", *failures, hint]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    if all((folder / file.name).is_file() and file.matches((folder / file.name).read_bytes()) for file in FILES):
        return
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in obtain().items():
        partial = folder / f".{file.name}.{os.getpid()}"
        partial.write_bytes(content)
        partial.replace(folder / file.name)


if __name__ == "__main__":
    main()
