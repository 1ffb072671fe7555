"""A daemon of each test's own."""

import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from support import data

import shardfeed

FILES = data.shards(4)


class Daemon:
    def __init__(self, cli, socket, *args):
        self.cli, self.socket, self.args = cli, socket, args
        self.start()

    def start(self):
        self.process = self.cli.start("serve", *self.args, "--socket", self.socket, "--listen", "127.0.0.1:0")
        self.process.wait_for_output("listening")
        self.url = re.search(r"listening on (http://[\d.:]+)", self.process.output()[1])[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait(self, *args, **options):
        return self.cli("wait", "--socket", self.socket, *args, **options)

    def status(self):
        return self.cli("status", "--socket", self.socket, "--json").json()

    def get(self, path):
        try:
            reply = urllib.request.urlopen(self.url + path)
        except urllib.error.HTTPError as error:
            reply = error
        return reply.status, reply.read().decode()

    def resources(self):
        """Its descriptors and threads."""
        return [len(list(Path(f"/proc/{self.process.pid}", kind).iterdir())) for kind in ("fd", "task")]

    def loader(self, *source, **options):
        return shardfeed.Loader(*source, socket=self.socket, **{"batch_size": 10, "format": "numpy", **options})


@pytest.fixture
def source(origin):
    data.write_all(origin.root, FILES)
    return origin.url + "/part-{000..003}.jsonl.gz"


@pytest.fixture
def serve(cli, tmp_path):
    return lambda *args: Daemon(cli, tmp_path / "socket", *args)
