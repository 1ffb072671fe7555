"""deploy/slurm under `sbatch`, on a real Slurm with two nodes."""

import json
import os
import socket
import subprocess

import pytest
from support import RELEASE, REPO, cache, data, wait_until
from support.command import Command

FILES = data.shards(12)
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
TaskProlog={folder}/prolog
NodeName=n[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=4
PartitionName=p Nodes=ALL Default=YES
"""
# The nodes are one machine, so each gets an address of its own, and a "local" disk.
PROLOG = """#!/bin/sh
[ -n "$SLURM_STEP_ID" ] || exit 0
echo "export SHARDFEED_LISTEN=$SLURMD_NODENAME:7070"
echo "export PET_LOCAL_ADDR=127.0.0.1"
echo "export PET_RDZV_CONF=is_host=$((SLURM_NODEID == 0))"
case $SHARDFEED_CACHE_DIR in */scratch) echo "export SHARDFEED_CACHE_DIR=$SHARDFEED_CACHE_DIR/$SLURMD_NODENAME" ;; esac
[ "$SLURMD_NODENAME" != "$FAILING_NODE" ] || echo "export SHARDFEED_OFFLINE=1"
"""
TRAIN = """
import json, os, shardfeed
loader = shardfeed.Loader(batch_size=16, shuffle=True, format="numpy")
seen = [number for batch in loader for number in batch["id"].tolist()]
with open(f"rank-{loader.stats()['rank']}.json", "w") as file:
    json.dump({"seen": seen, "node": os.environ["SLURMD_NODENAME"], "mode": loader.stats()["mode"]}, file)
"""


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().split(".")[0]
    for name in ("state", "n1", "n2"):
        (folder / name).mkdir()
    data.write(folder / "prolog", PROLOG).chmod(0o755)
    hosts = data.write(folder / "hosts", f"127.0.0.1 localhost {host}\n127.0.1.1 n1\n127.0.1.2 n2\n")
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
    subprocess.run(["mungekey", "-c", "-k", folder / "key"], check=True)
    with Command(folder) as command, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(data.write(folder / "slurm.conf", CONFIG.format(host=host, folder=folder))))
        patch.setenv("PATH", f"{RELEASE}:{os.environ['PATH']}")
        files = [f"--{name}={folder}/munge.{name}" for name in ("pid-file", "seed-file", "log-file")]
        command.spawn("munged", "-F", "-f", f"--key-file={folder}/key", "-S", folder / "munge.sock", *files)
        wait_until((folder / "munge.sock").exists, "munge")
        for daemon in (["slurmctld"], ["slurmd", "-N", "n1"], ["slurmd", "-N", "n2"]):
            command.spawn(*daemon, "-D")
        idle = ["sinfo", "-h", "-t", "idle", "-o", "%D"]
        wait_until(lambda: subprocess.run(idle, capture_output=True).stdout.strip() == b"2", "two nodes", timeout=60)
        yield
    subprocess.run(["umount", "/etc/hosts"], check=True)


@pytest.fixture
def sbatch(cli, origin, tmp_path):
    data.write_all(origin.root, FILES)
    data.write(tmp_path / "train.py", TRAIN)
    source = {"SHARDFEED_SOURCE": origin.url + "/part-{000..011}.jsonl.gz", "NPROC_PER_NODE": 2}

    def submit(*args, folder, code=0, **variables):
        variables |= source | {"SHARDFEED_CACHE_DIR": tmp_path / folder}
        result = cli.spawn("sbatch", "--wait", "--output=log", "--open-mode=append", *args, env=variables)
        found, log = result.finish(code=None, timeout=200).code, (tmp_path / "log").read_text()
        assert found == code, log
        wait_until(lambda: subprocess.run(["pgrep", "-x", "shardfeed"]).returncode == 1, "every daemon to end")
        return log

    return submit


SCRIPTS = [("shared-cache", "shared"), ("node-local", "scratch")]


@pytest.mark.parametrize(("script", "folder"), SCRIPTS)
def test_two_nodes_fetch_each_byte_once_and_train_on_each_sample_once(sbatch, origin, tmp_path, script, folder):
    log = sbatch(REPO / f"deploy/slurm/{script}.sbatch", "train.py", folder=folder)
    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(4)]
    assert sorted(number for rank in ranks for number in rank["seen"]) == list(range(600))
    assert {(rank["node"], rank["mode"]) for rank in ranks} == {("n1", "daemon"), ("n2", "daemon")}
    assert origin.bytes_sent() == sum(map(len, FILES.values()))
    if folder == "shared":
        assert "part 0/2: 6 of 12" in log and "part 1/2: 6 of 12" in log
    else:
        assert [len(cache.tables(tmp_path / folder / node)) for node in ("n1", "n2")] == [12, 12]


@pytest.mark.parametrize(("script", "folder"), SCRIPTS)
def test_a_prefetch_that_fails_on_one_node_fails_the_job_with_its_code(sbatch, tmp_path, script, folder):
    log = sbatch(REPO / f"deploy/slurm/{script}.sbatch", "train.py", folder=folder, code=5, FAILING_NODE="n2")
    assert "is not in the cache" in log
    assert not list(tmp_path.glob("rank-*"))


def test_a_job_array_shares_the_files_out(sbatch, origin, tmp_path):
    log = sbatch("--array=3-7:2", "--wrap=shardfeed prefetch --part auto", folder="shared")
    assert all(f"part {part}/3: 4 of 12" in log for part in range(3))
    assert len(origin.gets()) == len(cache.tables(tmp_path / "shared")) == 12
