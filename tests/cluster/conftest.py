"""These tests run as root, in the namespaces that run.sh makes."""

import json
import socket
import subprocess
from pathlib import Path

import pytest
from support import wait_until
from support.command import Command

ETCD = "http://127.0.0.1:2379"


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.exit("run these tests with tests/cluster/run.sh, which cuts them off from the network", 2)


@pytest.fixture
def mount():
    """Runs a command that mounts something on its last argument, until the test ends."""
    mounted = []

    def run(*command):
        if not Path(command[-1]).exists():
            Path(command[-1]).mkdir(parents=True)
        subprocess.run(command, check=True)
        mounted.append(command[-1])
        return Path(command[-1])

    yield run
    for path in reversed(mounted):
        subprocess.run(["umount", "--lazy", path], check=True)


@pytest.fixture(scope="session")
def kubectl(tmp_path_factory):
    """Runs kubectl against a real API server. Its `config` is a kubeconfig for other clients."""
    folder = tmp_path_factory.mktemp("kubernetes")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text("token,admin,1,system:masters\n")

    def run(*args, document=None):
        command = ["kubectl", "--kubeconfig", run.config, *args]
        return subprocess.run(command, input=json.dumps(document), capture_output=True, text=True)

    run.config = folder / "config"
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{folder}/certs/apiserver.crt"}
    entries = {"cluster": cluster, "user": {"token": "token"}, "context": {"cluster": "test", "user": "test"}}
    config = {f"{kind}s": [{"name": "test", kind: entry}] for kind, entry in entries.items()}
    run.config.write_text(json.dumps(config | {"current-context": "test"}))
    with Command(folder) as command:
        urls = [f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}"]
        command.spawn("etcd", "--data-dir=etcd", "--listen-peer-urls=http://127.0.0.1:2380", *urls)
        command.spawn(
            *["kube-apiserver", f"--etcd-servers={ETCD}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"],
            *["--endpoint-reconciler-type=none", "--cert-dir=certs", "--token-auth-file=tokens.csv"],
            *["--service-account-key-file=key", "--service-account-signing-key-file=key"],
            *["--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"],
            "--feature-gates=ContainerRestartRules=true",
        )
        wait_until(lambda: run("get", "namespace", "default").returncode == 0, "the API server", timeout=120)
        yield run
