"""The servers of crates/testkit, driven over a pipe."""

import json
import os
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from support import RELEASE
from support.data import write

TESTKIT = os.environ.get("TEST_SHARDFEED_TESTKIT") or str(RELEASE / "shardfeed-testkit")
ALWAYS = None


@dataclass
class Request:
    method: str
    path: str  # decoded, without the query
    target: str  # as it was sent
    headers: dict  # with lower-case names
    status: int
    sent: int  # bytes of the body
    time: float  # comparable with time.time()
    connection: int
    faulted: bool


class Process:
    """A test kit process. It exits when its stdin closes, so it cannot outlive the tests."""

    def __init__(self, *args):
        self.child = subprocess.Popen([TESTKIT, *args], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.lock = threading.Lock()

    def ask(self, message):
        with self.lock:
            print(json.dumps(message), file=self.child.stdin, flush=True)
            answer = json.loads(self.child.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["ok"]

    def close(self):
        # A forked child of the tests may hold the pipe open.
        self.child.kill()
        self.child.communicate()


class Server:
    def __init__(self, process, cdn=False):
        self.process, self.is_cdn = process, cdn
        self.url = self.do("url")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.close()

    def do(self, command, **fields):
        return self.process.ask({"do": command, "cdn": self.is_cdn, **fields})

    def fault(self, kind, *, path="", times=1, skip=0, each_path=False, method="GET", **fields):
        """Hits `times` requests (or ALWAYS) whose path contains `path`, after `skip` of them have passed.

        Kinds and their fields, described in crates/testkit/src/fault.rs: flip(at), cut(after), stall(after), silent,
        hangup, hold(after), short, short_range, html, status(code, headers, body), headers(set), ignore_range,
        gzip_label, gzip_wrap, chunked, close_delimited. `method=None` hits every method.
        """
        rule = {"path": path, "times": times, "skip": skip, "each_path": each_path, "method": method}
        self.do("add_rule", rule={"fault": {"kind": kind, **fields}, **rule})

    def clear_faults(self):
        self.do("clear_rules")

    def hold(self, after=0, *, path=""):
        """Pauses matching GETs, once they have had `after` bytes in sum, until `release`."""
        self.fault("hold", after=after, path=path, times=ALWAYS)

    def wait_held(self, count=1, timeout=30):
        assert self.do("wait_held", count=count, seconds=timeout), f"{count} replies were never held: {self.requests()}"

    def release(self):
        self.do("release")

    def set_rate(self, bytes_per_second):
        """Limits each connection; 0 lifts the limit."""
        self.do("set_rate", bytes_per_second=int(bytes_per_second))

    def requests(self, method=None, path=""):
        log = [Request(**entry) for entry in self.do("log")]
        return [request for request in log if method in (None, request.method) and path in request.path]

    def gets(self, path=""):
        return self.requests("GET", path)

    def bytes_sent(self, path=""):
        return sum(request.sent for request in self.requests(path=path))

    def connections(self):
        return self.do("connections")

    def clear_log(self):
        self.do("clear_log")

    def disconnect(self):
        """Cuts every open connection."""
        self.do("disconnect")

    def stop(self):
        """Refuses connections from now on. The log stays."""
        self.do("stop")


class Origin(Server):
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        super().__init__(Process("origin", self.root))

    def put(self, name, content):
        """Adds or replaces a file, and returns its URL."""
        write(self.root / name, content)
        return f"{self.url}/{name}"


class Hub(Server):
    """Answers API and resolve calls. LFS files (.gz, .parquet, .safetensors, …) come from `cdn`."""

    def __init__(self, root):
        super().__init__(Process("hub"))
        self.root, self.uploads = Path(root), 0
        self.cdn = Server(self.process, cdn=True)
        self.token = self.do("token")

    def upload(self, repo, files, *, kind="datasets", revision="main", access="public"):
        """Commits `files` (name to content, or a folder) as the whole of ORG/NAME, and returns the commit's id.

        `kind` is datasets or models; `access` is public, gated or private, and the last two need `self.token`.
        """
        folder = files
        if isinstance(files, dict):
            self.uploads += 1
            folder = self.root / str(self.uploads)
            folder.mkdir(parents=True)
            for name, content in files.items():
                write(folder / name, content)
        upload = {"repo": f"{kind}/{repo}", "folder": str(folder), "revision": revision, "access": access}
        return self.do("upload", upload=upload)

    def set_page_size(self, entries):
        self.do("set_page_size", entries=entries)

    def expire_signatures(self):
        self.do("expire_signatures")
