"""These tests run as root, in the namespaces that run.sh makes."""

import socket
import subprocess
from pathlib import Path

import pytest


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
