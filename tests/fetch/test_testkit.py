"""The test kit is held to real clients, so that a test which passes against it means something."""

import errno
import http.client
import json
import subprocess
import sys

import pytest
from support.data import noise, shards, tokenizer_files
from support.servers import TESTKIT
from support.stub_locks import RESULTS, stub_locks

CONTENT = noise(1000)


def get(server, path, **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=10)
    connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse()


def test_the_origin_serves_a_range_only_while_the_file_is_unchanged(origin):
    origin.put("a", CONTENT)
    reply = get(origin, "/a", Range="bytes=10-19")
    assert (reply.status, reply.headers["Content-Range"], reply.read()) == (206, "bytes 10-19/1000", CONTENT[10:20])
    origin.put("a", b"new")
    reply = get(origin, "/a", Range="bytes=1-", If_Range=reply.headers["ETag"])
    assert (reply.status, reply.read()) == (200, b"new")


def test_a_fault_hits_only_the_requests_that_it_names(origin):
    origin.put("a", CONTENT)
    origin.put("b", CONTENT)
    origin.fault("flip", path="b", skip=1, times=2)
    intact = [get(origin, path).read() == CONTENT for path in ("/a", "/b", "/a", "/b", "/b", "/b")]
    assert intact == [True, True, True, False, False, True]


def test_a_hold_stops_at_the_exact_byte_until_it_is_released(origin):
    origin.put("a", CONTENT)
    origin.hold(123)
    reply = get(origin, "/a")
    origin.wait_held()
    assert origin.bytes_sent() == 123
    origin.release()
    assert reply.read() == CONTENT


def test_a_server_exits_when_its_pipe_closes(tmp_path):
    assert subprocess.run([TESTKIT, "origin", tmp_path], input=b"", timeout=10, check=False).returncode == 0


@pytest.mark.parametrize("result", RESULTS)
def test_stubbed_locks_give_the_chosen_result_to_two_rivals(cli, result):
    script = """
import fcntl
first, second = open("lock", "w"), open("lock", "w")
for file in (first, second):
    try:
        print(fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) or 0)
    except OSError as error:
        print(error.errno)
"""
    assert cli.python(script).stdout.split() == ["0", str(errno.EAGAIN)]
    stubbed = cli.spawn(sys.executable, "-c", script, wrap=stub_locks(result)).finish()
    assert stubbed.stdout.split() == [str(RESULTS[result])] * 2


def test_the_real_client_accepts_the_fake_hub(cli, hub, tmp_path):
    files = {"README.md": b"# Card", **shards(5, name="en/part-{}.jsonl.gz")}
    commit = hub.upload("org/data", files, revision="refs/pr/1")
    hub.upload("org/gated", files, access="gated")
    hub.upload("org/private", files, access="private")
    hub.upload("org/model", tokenizer_files(), kind="models")
    hub.set_page_size(2)
    script = """
import json, sys
from huggingface_hub import HfApi, hf_hub_download, snapshot_download

def outcome(repo, name="en/part-0.jsonl.gz", **options):
    try:
        return bool(hf_hub_download(repo, name, repo_type="dataset", **options))
    except Exception as error:
        return type(error).__name__

where = dict(repo_type="dataset", revision="refs/pr/1")
snapshot_download("org/data", local_dir="data", **where)
snapshot_download("org/model", local_dir="model")
print(json.dumps({
    "commit": HfApi().repo_info("org/data", **where).sha,
    "listed": HfApi().list_repo_files("org/data", **where),
    "refused": [outcome(f"org/{name}", token="hf_other") for name in ("gated", "private", "missing", "data")],
    "no file": outcome("org/data", "absent", revision="refs/pr/1"),
    "with token": [outcome(repo, token=sys.argv[1]) for repo in ("org/gated", "org/private")],
}))
"""
    assert json.loads(cli.python(script, hub.token).stdout) == {
        "commit": commit,
        "listed": list(files),
        "refused": ["GatedRepoError", "RepositoryNotFoundError", "RepositoryNotFoundError", "RevisionNotFoundError"],
        "no file": "RemoteEntryNotFoundError",
        "with token": [True, True],
    }
    assert {name: (tmp_path / "data" / name).read_bytes() for name in files} == files
    assert (tmp_path / "model/tokenizer.json").read_bytes() == tokenizer_files()["tokenizer.json"]
