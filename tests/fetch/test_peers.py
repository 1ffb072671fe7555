"""Daemons on loopback, each with a cache of its own, that share one download."""

import http.client
import itertools
import os
import signal

import pytest
from support import MIB, wait_until
from support.cache import assert_sound, blobs, flip_byte
from support.data import digests, documents, gz, noise, read_rows, sha256, shards, write_all
from support.relay import Relay
from support.servers import ALWAYS

TOKEN = "shared secret"
FILES = shards(48, rows=100)
SIZE = sum(map(len, FILES.values()))
SUBNETS = itertools.count(1)


class Cluster:
    """Each node has a loopback address of its own and all have one port, as real nodes would."""

    def __init__(self, cli, source, port):
        self.cli, self.source, self.port, self.nodes = cli, source, port, {}
        self.subnet = f"127.{os.getpid() % 250 + 1}.{next(SUBNETS)}"

    def address(self, node):
        return f"{self.subnet}.{node + 1}:{self.port}"

    def start(self, node, peers, *options, token=TOKEN):
        peers = ",".join(map(self.address, range(peers))) if isinstance(peers, int) else peers
        own = ["--cache-dir", self.cache(node), "--socket", f"{node}.sock", "--listen", self.address(node)]
        self.nodes[node] = self.cli.start("serve", self.source, *own, "--peers", peers, "--peer-token", token, *options)
        return self.nodes[node]

    def cache(self, node):
        return self.cli.cwd / f"node-{node}"

    def assert_has(self, nodes, files=FILES):
        for node in nodes:
            self.cli("wait", "--socket", f"{node}.sock", "--timeout", "30s")
            assert {blob.name for blob in blobs(self.cache(node))} == set(digests(files).values())
            assert_sound(self.cache(node))

    def get(self, node, key, token=TOKEN):
        connection = http.client.HTTPConnection(self.address(node), timeout=10)
        connection.request("GET", f"/v1/files/{key}", headers={"Authorization": f"Bearer {token}"} if token else {})
        reply = connection.getresponse()
        return reply.status, reply.read()


@pytest.fixture
def url(origin):
    write_all(origin.root, FILES)
    return f"{origin.url}/part-{{000..047}}.jsonl.gz"


@pytest.fixture
def cluster(cli, origin, url, dead_url):
    cli("prefetch", url, "-o", "m.json")
    origin.clear_log()
    # That port is taken on 127.0.0.1, so no other test is given it.
    return Cluster(cli, "m.json", dead_url.rsplit(":", 1)[1])


@pytest.mark.parametrize("named_by", ["manifest", "url", "host list"])
def test_eight_nodes_fetch_each_byte_once(cluster, origin, url, named_by):
    cluster.source = url if named_by == "url" else "m.json"
    for node in range(8):
        cluster.start(node, f"{cluster.subnet}.[1-4,5-8]" if named_by == "host list" else 8)
    cluster.assert_has(range(8))
    assert origin.bytes_sent() == SIZE
    assert read_rows(cluster.cli.cwd / "m.json", socket=cluster.cli.cwd / "7.sock") == documents(4800)


def test_the_job_finishes_with_one_node_killed_and_one_lying(cluster, origin):
    # The liar has the files already, damaged with their sizes and times intact.
    cluster.cli("prefetch", "m.json", "--cache-dir", cluster.cache(0))
    for blob in blobs(cluster.cache(0)):
        flip_byte(blob)
    origin.clear_log()
    origin.hold(SIZE // 4)
    for node in range(8):
        cluster.start(node, 8, "--idle-timeout", "4s")
    origin.wait_held()
    for node in cluster.nodes.values():
        node.wait_for_output("listening")
    cluster.nodes[1].kill()
    origin.release()
    cluster.assert_has(range(2, 8))
    assert "checksum mismatch" in cluster.nodes[2].output()[1]
    assert origin.bytes_sent() < 2 * SIZE


def test_a_node_waits_for_an_owner_that_is_still_starting(cluster, origin):
    cluster.start(0, 2)
    wait_until(lambda: blobs(cluster.cache(0)), "the first node to fetch a file of its own")
    cluster.start(1, 2)
    cluster.assert_has([0, 1])
    assert origin.bytes_sent() == SIZE


@pytest.mark.parametrize("trouble", ["never starts", "is stopped", "has another token", "has another job"])
def test_a_useless_peer_costs_only_time(cluster, origin, trouble):
    if trouble != "never starts":
        options = ["--max-shards", 1] if trouble == "has another job" else ["--offline"]
        other = cluster.start(1, cluster.address(1), *options, token="other" if "token" in trouble else TOKEN)
        other.wait_for_output("listening")
        if trouble == "is stopped":
            other.send_signal(signal.SIGSTOP)
    cluster.start(0, 2, "--idle-timeout", "700ms")
    cluster.assert_has([0])
    assert f"the peer {cluster.address(1)} did not give" in cluster.nodes[0].output()[1]


@pytest.mark.parametrize("trouble", ["says to wait for ever", "trickles", "sends another file"])
def test_a_server_that_poses_as_a_peer_costs_only_time(cluster, make_origin, trouble):
    poser = make_origin()
    for content in FILES.values():
        poser.put(f"v1/files/{sha256(content)}", gz(b'{"id": 1}') if "another" in trouble else content)
    poser.fault("headers", set={"X-Shardfeed-Sha256": sha256(gz(b'{"id": 1}'))}, times=ALWAYS)
    if trouble == "trickles":
        poser.set_rate(200)
    elif trouble == "says to wait for ever":
        poser.fault("status", code=503, headers={"Retry-After": "1"}, times=ALWAYS)
    cluster.start(0, f"{cluster.address(0)},{poser.url}", "--idle-timeout", "700ms")
    cluster.assert_has([0])
    assert poser.requests()


def test_without_a_manifest_bytes_that_change_between_nodes_are_caught(cluster, origin, dead_url):
    files = {f"{number}.txt": noise(MIB // 8, number).hex().encode() for number in range(16)}
    write_all(origin.root, files)
    cluster.source = f"{origin.url}/{{0..15}}.txt"
    cluster.start(1, cluster.address(1))
    cluster.assert_has([1], files)
    with Relay(
        f"http://{cluster.address(1)}", change=lambda data: data[:999] + data[999:].replace(b"a", b"b")
    ) as relay:
        cluster.start(0, relay.url)
        cluster.assert_has([0], files)
    assert "checksum mismatch" in cluster.nodes[0].output()[1]


def test_nodes_that_each_take_the_other_for_the_owner_do_not_wait_for_ever(cluster):
    for node in range(2):
        cluster.start(node, cluster.address(1 - node), "--idle-timeout", "5m")
    cluster.assert_has([0, 1])


def test_a_file_from_a_peer_is_fetched_again_once_the_origin_changes_it(cluster, origin):
    cluster.source = origin.put("rows.jsonl", '{"id": 1}')
    for node in range(2):
        cluster.start(node, cluster.address(0))
    cluster.assert_has([0, 1], {"rows.jsonl": b'{"id": 1}'})
    origin.put("rows.jsonl", '{"id": 2}')
    manifest = cluster.cli.prefetch(cluster.source, "--cache-dir", cluster.cache(1))
    assert manifest["splits"]["train"]["files"][0]["sha256"] == sha256(b'{"id": 2}')


def test_a_peer_gives_only_the_jobs_own_blobs_and_only_for_the_token(cluster):
    cluster.cli("prefetch", "m.json", "--cache-dir", cluster.cache(0))
    cluster.start(0, 1, "--max-shards", 1)
    cluster.cli("wait", "--socket", "0.sock")
    own, other = list(FILES.values())[:2]
    assert cluster.get(0, sha256(own)) == (200, own)
    assert cluster.get(0, sha256(other)) == (404, b"")
    assert cluster.get(0, sha256(own), token="guess") == cluster.get(0, sha256(own), token=None) == (401, b"")


def test_a_list_of_peers_that_makes_no_sense_is_a_usage_error(cli, cluster):
    cluster.start(0, "gpu[3-1]")
    assert "Slurm host list" in cli("wait", "--socket", "0.sock", code=2).stderr
