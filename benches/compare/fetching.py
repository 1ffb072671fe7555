"""Downloads: from nginx, from an origin that limits each connection, and from a warm cache."""

import contextlib
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from support import data, wait_until
from support.servers import Hub, Origin

from compare.harness import Contender, Ratio, Suite, Trial
from compare.inputs import SHARDFEED, Inputs, empty, run, set_aside

CONNECTIONS, RATE = 16, 10_000_000
NGINX = """
user root; daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
    access_log off; sendfile on; server {{ listen 127.0.0.1:{port}; root {root}; }}
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
}}
"""
# Each URL with its SHA-256.
Files = dict[str, str]


@contextlib.contextmanager
def nginx(inputs: Inputs, root: Path | None = None) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address, folder = spare.getsockname(), inputs.scratch()
    root = root or inputs.shards[0].parent
    config = data.write(folder / "conf", NGINX.format(folder=folder, port=address[1], root=root))
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", config]) as server:
        try:
            wait_until((folder / "pid").exists, "nginx")
            yield f"http://127.0.0.1:{address[1]}"
        finally:
            server.terminate()


@contextlib.contextmanager
def throttled(inputs: Inputs) -> Iterator[str]:
    with Origin(inputs.shards[0].parent) as origin:
        origin.set_rate(RATE)
        yield origin.url


def ours(files: Files, folder: Path) -> None:
    sums = data.write(folder / "sums", "".join(f"{digest}  {Path(url).name}\n" for url, digest in files.items()))
    options = ["--download-only", "--connections", CONNECTIONS, "--checksums", sums, "--cache-dir", folder]
    run(SHARDFEED, "prefetch", *files, *options)


def curl(files: Files, folder: Path, *options: str) -> None:
    run("curl", "--silent", "--fail", *options, "--remote-name-all", "--output-dir", folder, *files)


def curl_in_parallel(files: Files, folder: Path) -> None:
    curl(files, folder, "--parallel", "--parallel-immediate")


def curl_verified(files: Files, folder: Path, fetch: Callable[[Files, Path], None] = curl) -> None:
    """OpenSSL uses the processor's SHA instructions, which not every sha256sum does."""
    fetch(files, folder)
    paths = [folder / Path(url).name for url in files]
    assert run("openssl", "dgst", "-sha256", "-r", *paths).split()[::2] == list(files.values())
    run("sync", *paths)


def curl_in_parallel_verified(files: Files, folder: Path) -> None:
    curl_verified(files, folder, curl_in_parallel)


def aria2(files: Files, folder: Path) -> None:
    listed = data.write(
        folder / "list", "".join(f"{url}\n checksum=sha-256={digest}\n" for url, digest in files.items())
    )
    each = CONNECTIONS // len(files) or 1
    run("aria2c", "--quiet", "--file-allocation=none", "-k1M", f"-x{each}", f"-s{each}", "-d", folder, "-i", listed)
    run("sync", *(folder / Path(url).name for url in files))


def download(inputs: Inputs, fetch: Callable[[Files, Path], None], slow: bool = False) -> Iterator[Trial]:
    shards, folder = inputs.shards[:1] if slow else inputs.shards, inputs.scratch()
    with (throttled if slow else nginx)(inputs) as url:
        files = {f"{url}/{shard.name}": data.sha256(shard.read_bytes()) for shard in shards}
        yield arrival(shards, folder, lambda: fetch(files, folder))


def arrival(shards: list[Path], folder: Path, fetch: Callable[[], object]) -> Trial:
    def work(check: bool) -> tuple[float, float | None]:
        fetch()
        found = {data.sha256(path.read_bytes()) for path in folder.rglob("*") if check and path.is_file()}
        assert not check or found >= {data.sha256(shard.read_bytes()) for shard in shards}
        return sum(shard.stat().st_size for shard in shards), None

    return Trial(work, lambda: empty(folder))


def hub_client(inputs: Inputs) -> Iterator[Trial]:
    folder = inputs.scratch()
    with Hub(inputs.scratch()) as hub:
        hub.upload("org/c4", {shard.name: shard.read_bytes() for shard in inputs.shards})
        os.environ |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1"}
        from huggingface_hub import snapshot_download

        yield arrival(inputs.shards, folder, lambda: snapshot_download("org/c4", repo_type="dataset", cache_dir=folder))


def local_copy(inputs: Inputs) -> Iterator[Trial]:
    folder = inputs.scratch()
    yield arrival(inputs.shards, folder, lambda: run("sync", *[shutil.copy(shard, folder) for shard in inputs.shards]))


def manifest(inputs: Inputs, warm: bool) -> Iterator[Trial]:
    cache, path = inputs.scratch(), inputs.scratch() / "manifest.json"
    with Origin(inputs.small_shards(1024, 175)) as origin:
        run(SHARDFEED, "prefetch", origin.url + "/{00000..01023}.json.gz", "--cache-dir", cache, "-o", path)
        origin.clear_log()

        def work(_: bool) -> tuple[float, None]:
            run(SHARDFEED, "prefetch", path, "--cache-dir", cache)
            return 1024, None

        yield Trial(work, lambda: warm or set_aside(cache))
        assert not (warm and origin.requests())


def small_files(inputs: Inputs, options: list[str] | None) -> Iterator[Trial]:
    """With no `options` it is curl."""
    shards, folder, notes = sorted(inputs.small_shards(1024, 175).iterdir()), inputs.scratch(), inputs.scratch()
    sums = data.write(notes / "sums", data.sums({shard.name: shard.read_bytes() for shard in shards}))
    with nginx(inputs, shards[0].parent) as url:
        run(
            SHARDFEED, "prefetch", url + "/{00000..01023}.json.gz", "--cache-dir", folder, "-o", notes / "manifest.json"
        )

        def with_curl() -> None:
            curl_in_parallel({f"{url}/[00000-01023].json.gz": ""}, folder)
            subprocess.run(["sha256sum", "--check", "--quiet", sums], cwd=folder, check=True)
            run("sync", "--file-system", folder)

        def with_shardfeed() -> None:
            run(SHARDFEED, "prefetch", notes / "manifest.json", "--cache-dir", folder, *options)

        trial = arrival(shards, folder, with_curl if options is None else with_shardfeed)
        yield Trial(lambda check: trial.run(check) and (len(shards), None), lambda: set_aside(folder))


def small_files_suite() -> Suite:
    return Suite(
        "Small files",
        "A cold prefetch of a manifest of 1,024 json.gz files of 175 rows, from nginx on loopback. Each run has a new "
        "folder, and nothing is deleted between runs.",
        "files",
        [
            Contender("shardfeed, --download-only", "ours", small_files, {"options": ["--download-only"]}),
            Contender("shardfeed, with tables", "ours", small_files, {"options": []}),
            Contender("curl --parallel, sha256sum and one sync", "peer", small_files, {"options": None}),
        ],
        [Ratio("shardfeed, --download-only", "curl", "Small files, verified"), Ratio("shardfeed, with tables", "curl")],
    )


def download_suite() -> Suite:
    contenders = {
        "shardfeed, verified and synced": ours,
        "curl, SHA-256 and sync": curl_verified,
        "curl, SHA-256 and sync, with --parallel": curl_in_parallel_verified,
        "aria2 with checksums, and sync": aria2,
        "bare curl": curl,
        "bare curl, with --parallel": curl_in_parallel,
    }
    return Suite(
        "Download",
        "All of the C4 shards from nginx on loopback, whose CPU time is counted too. huggingface_hub fetches from the "
        "tests' Hub, and neither verifies nor syncs.",
        "B",
        [
            *(
                Contender(name, "ours" if fetch is ours else "peer", download, {"fetch": fetch})
                for name, fetch in contenders.items()
            ),
            Contender("huggingface_hub", "peer", hub_client),
            Contender("a local copy, and sync", "limit", local_copy),
        ],
        [Ratio("shardfeed", "curl, SHA-256 and sync", "Verified download"), Ratio("shardfeed", "bare curl")],
    )


def throttled_suite() -> Suite:
    return Suite(
        "Throttled download",
        f"One shard from an origin that gives each connection 10 MB/s. {CONNECTIONS} connections allow 160 MB/s.",
        "B",
        [
            Contender(f"shardfeed, {CONNECTIONS} connections", "ours", download, {"fetch": ours, "slow": True}),
            Contender(f"aria2, {CONNECTIONS} connections", "peer", download, {"fetch": aria2, "slow": True}),
            Contender("curl", "peer", download, {"fetch": curl, "slow": True}),
        ],
        [Ratio("shardfeed", "curl"), Ratio("shardfeed", "aria2", "One file, throttled")],
    )


def warm_suite() -> Suite:
    return Suite(
        "Warm prefetch",
        "A manifest of 1,024 files of 175 rows, over loopback. The warm run makes no request.",
        "files",
        [Contender(name, "ours", manifest, {"warm": name == "warm"}) for name in ("warm", "cold")],
        [Ratio("warm", "cold")],
    )
