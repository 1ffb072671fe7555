"""Many small images from a bucket whose every answer takes 20 ms."""

import asyncio
import bisect
import contextlib
import hashlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
from PIL import Image

import shardfeed
from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import SHARDFEED, Inputs, run, set_aside

IMAGES, CLASSES, LATENCY, PAGE = 20_000, 20, 0.02, 1000
# s5cmd's default, which is ours for small objects too. rclone's is 4, so it is told.
TRANSFERS = 256
SOURCE = "s3://bucket/images"


def images() -> dict[str, bytes]:
    rng, files = np.random.default_rng(0), {}
    for number in range(IMAGES):
        buffer = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(buffer, "JPEG")
        files[f"images/class{number % CLASSES:02}/{number:05}.jpg"] = buffer.getvalue()
    return files


class Bucket:
    """As much of S3 as copying takes. The tests' stand-in, with a thread a request, would be the limit here."""

    def __init__(self) -> None:
        self.objects, self.requests = images(), 0
        self.keys = sorted(self.objects)
        self.etags = {key: f'"{hashlib.md5(content).hexdigest()}"' for key, content in self.objects.items()}

    def listing(self, query: dict[str, str]) -> bytes:
        prefix = query.get("prefix", "")
        after = query.get("continuation-token") or query.get("marker") or query.get("start-after", "")
        start = max(bisect.bisect_right(self.keys, after), bisect.bisect_left(self.keys, prefix))
        page = [key for key in self.keys[start : start + PAGE] if key.startswith(prefix)]
        assert not query.get("delimiter"), "every contender lists the whole prefix at once"
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(self.objects[key])}</Size><ETag>{self.etags[key]}</ETag>"
            "<LastModified>1994-11-06T08:49:37Z</LastModified></Contents>"
            for key in page
        )
        if len(page) == PAGE and page[-1] != self.keys[-1]:
            entries += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{page[-1]}</NextContinuationToken>"
        else:
            entries += "<IsTruncated>false</IsTruncated>"
        return f"<ListBucketResult>{entries}</ListBucketResult>".encode()

    def answer(self, request: str) -> bytes:
        self.requests += 1
        method, target, _ = request.split(" ", 2)
        url = urlsplit(target)
        key = unquote(url.path).removeprefix("/bucket").lstrip("/")
        status, headers, body = "404 Not Found", "", b""
        if not key:
            status, body = "200 OK", self.listing(dict(parse_qsl(url.query)))
        elif key in self.objects:
            status, body = "200 OK", self.objects[key]
            headers = f"ETag: {self.etags[key]}\r\nLast-Modified: Sun, 06 Nov 1994 08:49:37 GMT\r\n"
            if "\r\nrange: bytes=0-" in request.lower():
                status = "206 Partial Content"
                headers += f"Content-Range: bytes 0-{len(body) - 1}/{len(body)}\r\n"
        head = f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode()
        return head if method == "HEAD" else head + body


class Connection(asyncio.Protocol):
    def __init__(self, bucket: Bucket) -> None:
        self.bucket, self.received = bucket, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *requests, self.received = (self.received + data).split(b"\r\n\r\n")
        for request in requests:
            asyncio.get_running_loop().call_later(LATENCY, self.transport.write, self.bucket.answer(request.decode()))


@contextlib.contextmanager
def served() -> Iterator[Bucket]:
    bucket, loop = Bucket(), asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(lambda: Connection(bucket), "127.0.0.1", 0, backlog=4096))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        yield bucket
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def ours(folder: Path) -> None:
    run(SHARDFEED, "prefetch", SOURCE, "--cache-dir", folder)


def s5cmd(folder: Path) -> None:
    options = ["--endpoint-url", os.environ["AWS_ENDPOINT_URL"], "--numworkers", TRANSFERS, "--log", "error"]
    run("s5cmd", *options, "cp", f"{SOURCE}/*", f"{folder}/")


def rclone(folder: Path) -> None:
    remote = ["--s3-provider=Minio", f"--s3-endpoint={os.environ['AWS_ENDPOINT_URL']}", "--s3-env-auth"]
    # Without these it would ask twice for each object.
    options = ["--fast-list", "--use-server-modtime", "--s3-no-head-object", "--no-check-dest", "--inplace"]
    run("rclone", "copy", "-q", *remote, *options, f"--transfers={TRANSFERS}", ":s3:bucket/images", folder)


def received(folder: Path, copy: Callable[[Path], None]) -> list[bytes]:
    if copy is not ours:
        return [path.read_bytes() for path in folder.rglob("*.jpg")]
    with shardfeed.Loader(SOURCE, batch_size=1024, format="numpy", cache_dir=folder, offline=True) as loader:
        return [bytes(image) for batch in loader for image in batch["image"]]


def copying(inputs: Inputs, copy: Callable[[Path], None]) -> Iterator[Trial]:
    folder = inputs.scratch()
    with served() as bucket:

        def work(check: bool) -> tuple[float, None]:
            copy(folder)
            assert not check or sorted(received(folder, copy)) == sorted(bucket.objects.values())
            return IMAGES, None

        yield Trial(work, lambda: set_aside(folder))


def again(inputs: Inputs) -> Iterator[Trial]:
    folder, manifest = inputs.scratch(), inputs.scratch() / "manifest.json"
    with served() as bucket:
        run(SHARDFEED, "prefetch", SOURCE, "--cache-dir", folder, "-o", manifest)
        before = bucket.requests

        def work(_: bool) -> tuple[float, None]:
            for source in (SOURCE, manifest):
                with shardfeed.Loader(str(source), batch_size=1024, format="numpy", cache_dir=folder) as loader:
                    assert sum(len(batch["label"]) for batch in loader) == IMAGES
            assert bucket.requests == before
            return 2 * IMAGES, None

        yield Trial(work)


def suite() -> Suite:
    return Suite(
        "Small images from a bucket",
        f"{IMAGES:,} JPEGs of 3 kB in {CLASSES} class folders, from a stand-in for S3 on loopback that answers after "
        f"{LATENCY * 1000:.0f} ms and whose CPU time is counted too. All have {TRANSFERS} requests in flight. "
        "shardfeed also checks each MD5, syncs, and builds its table. Later epochs make no request.",
        "files",
        [
            Contender("shardfeed prefetch", "ours", copying, {"copy": ours}),
            Contender("copying with s5cmd", "peer", copying, {"copy": s5cmd}),
            Contender("copying with rclone", "peer", copying, {"copy": rclone}),
            Contender("a later epoch", "ours", again),
        ],
        [Ratio("shardfeed", "copying", "Small images from a bucket")],
    )
