"""Peers that find each other through one name with many addresses, as a headless Service gives."""

import urllib.request

import pytest
from support.cache import blobs
from support.data import shards, write_all

FILES = shards(24)


@pytest.mark.parametrize("expected", [None, 4], ids=["size unknown", "size known"])
def test_pods_that_enter_dns_one_by_one_fetch_each_byte_once(cli, origin, mount, tmp_path, expected):
    write_all(origin.root, FILES)
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost\n")
    mount("mount", "--bind", hosts, "/etc/hosts")
    for node in range(4):
        own = ["--cache-dir", f"node-{node}", "--socket", f"{node}.sock", "--listen", f"127.0.1.{node + 1}:7070"]
        peers = ["--peers", "job.team.svc", "--peer-token", "secret"]
        source, variables = f"{origin.url}/part-{{000..023}}.jsonl.gz", {"PET_NNODES": expected, "RESOLV_MULTI": "on"}
        cli.start("serve", source, *own, *peers, env=variables).wait_for_output("listening")
        with hosts.open("a") as file:
            file.write(f"127.0.1.{node + 1} job.team.svc\n")
    for node in range(4):
        cli("wait", "--socket", f"{node}.sock")
        assert len(blobs(tmp_path / f"node-{node}")) == len(FILES)
    assert origin.bytes_sent() == sum(map(len, FILES.values()))


def test_a_port_alone_answers_probes_and_peers_over_ipv6_and_ipv4(cli, origin, tmp_path):
    write_all(origin.root, FILES)
    source = f"{origin.url}/part-{{000..023}}.jsonl.gz"
    for port in (7071, 7072):
        own = ["--cache-dir", f"node-{port}", "--socket", f"{port}.sock", "--listen", port]
        cli.start("serve", source, *own, "--peers", "[::1]:7071,[::1]:7072", "--peer-token", "secret")
    for port, host in [(7071, "[::1]"), (7072, "127.0.0.1")]:
        cli("wait", "--socket", f"{port}.sock")
        assert urllib.request.urlopen(f"http://{host}:{port}/readyz").status == 200
    assert origin.bytes_sent() == sum(map(len, FILES.values()))
