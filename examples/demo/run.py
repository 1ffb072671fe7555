"""What `make demo` runs: prefetch FashionMNIST, train on two ranks through the daemon, then again offline."""

import contextlib
import functools
import http.server
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[2]
SHARDFEED = Path(sysconfig.get_path("scripts"), "shardfeed")
# Relative to the repository, so that the commands shown can be pasted.
FILES, WORK = "build/fashion-mnist", "build/demo"
CACHE, MANIFEST = f"{WORK}/cache", f"{WORK}/manifest.json"


def say(text: str) -> None:
    print(text, flush=True)


@contextlib.contextmanager
def started(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def output_of(process: subprocess.Popen[str], what: str) -> str:
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"error: {what} exited with {process.returncode}")
    return output or ""


def shardfeed(*args: str) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
    say(f"   $ shardfeed {shlex.join(args)}")
    return started(SHARDFEED, *args, stdout=subprocess.PIPE)


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()


@contextlib.contextmanager
def mirror() -> Iterator[str]:
    """Serves upstream's four files on loopback."""
    with started(sys.executable, "tools/fashion_mnist.py", FILES) as restore:
        output_of(restore, "getting FashionMNIST")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietFiles, directory=FILES)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def prefetch() -> None:
    with (
        mirror() as url,
        shardfeed("prefetch", "fashion-mnist", "--mirror", url, "--cache-dir", CACHE, "-o", MANIFEST) as command,
    ):
        for line in output_of(command, "shardfeed prefetch").splitlines():
            say(f"   {line}")


@contextlib.contextmanager
def daemon() -> Iterator[str]:
    # A socket's path is limited to about 100 bytes, which the repository's may exceed.
    with tempfile.TemporaryDirectory(prefix="demo-") as folder:
        path = f"{folder}/socket"
        with shardfeed("serve", MANIFEST, "--cache-dir", CACHE, "--socket", path, "--quiet"):
            with started(SHARDFEED, "wait", "--socket", path, "--timeout", "1m", "--quiet") as wait:
                output_of(wait, "shardfeed wait")
            yield path


def train(**variables: str) -> str:
    """Starts two ranks as a launcher would, prints what they found, and returns a digest of the trained weights."""
    say(f"   $ {' '.join(f'{name}={value}' for name, value in variables.items())} train.py   # on each rank")
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, link in enumerate(socket.socketpair()):
            env = {**os.environ, **variables, "RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
            command = (sys.executable, "examples/demo/train.py", str(link.fileno()))
            # Only the rank keeps its end, so that the other one notices if it dies.
            with link:
                process = started(*command, env=env, pass_fds=[link.fileno()], stdout=subprocess.PIPE)
                ranks.append(stack.enter_context(process))
        first, second = (json.loads(output_of(process, f"rank {rank}")) for rank, process in enumerate(ranks))
    correct, tested, rate = (first[name] + second[name] for name in ("correct", "tested", "rate"))
    say(f"   test accuracy: {correct / tested:.1%} of {tested:,} images, after {first['epochs']} epochs")
    say(f"   loader rate:   {rate:,.0f} samples/s ({first['mode']}; shuffled float32 batches, with no model to feed)")
    return str(first["weights"])


def main() -> None:
    os.chdir(REPO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for name in [name for name in os.environ if name.startswith("SHARDFEED_")]:
        del os.environ[name]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
    shutil.rmtree(WORK, ignore_errors=True)
    os.makedirs(WORK)

    say("\n1. Fetch FashionMNIST once from a local mirror, check its digests, and decode it")
    prefetch()
    say("\n2. Train on two ranks, which share the daemon's one copy of the data")
    with daemon() as path:
        served = train(SHARDFEED_SOCKET=path)
    say("\n3. Train again offline from the manifest, with the mirror and the daemon stopped")
    offline = train(SHARDFEED_SOURCE=MANIFEST, SHARDFEED_CACHE_DIR=CACHE, SHARDFEED_OFFLINE="1")
    if offline != served:
        sys.exit(f"error: the two runs should end with the same weights, but gave {served} and {offline}")
    say("\nBoth runs ended with the same weights, bit for bit. The ranks' code is in examples/demo/train.py.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
