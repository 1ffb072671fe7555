"""Open MPI and DeepSpeed start real ranks, and each sample comes once."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPO, data, wait_until

from cluster.trainjobs import jobs_of, runtimes

RANK = """
import json, os, pathlib, shardfeed
loader = shardfeed.Loader(batch_size=4, shuffle=True, index=True, format="numpy")
seen = [index for batch in loader for index in batch["index"][: loader.valid_rows].tolist()]
pathlib.Path(f"rank-{os.environ[os.environ['RANK_VARIABLE']]}.json").write_text(json.dumps(seen))
"""
DEEPSPEED = REPO / ".venv/deepspeed"


@pytest.fixture
def socket_path(cli, tmp_path):
    cli.start("serve", data.write_all(tmp_path / "idx", data.idx_pair(101)[0]), "--socket", "socket")
    return tmp_path / "socket"


def seen_by(folder, ranks):
    return [index for rank in range(ranks) for index in json.loads((folder / f"rank-{rank}.json").read_text())]


def test_mpirun_reaches_a_second_node_through_the_deepspeed_runtimes_sshd(cli, socket_path, mount, tmp_path):
    pods = {name: job["template"]["spec"] for name, job in jobs_of(runtimes()["deepspeed-shardfeed"]["spec"]).items()}
    (node,), (launcher,) = pods["node"]["containers"], pods["launcher"]["containers"]
    variables = {each["name"]: each.get("value", "job") for each in launcher["env"]} | {"SHARDFEED_SOCKET": socket_path}
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    settings = [f"HostKey {key}", f"AuthorizedKeysFile {key}.pub", "StrictModes no", "PidFile none", "Port 2222"]
    config = data.write(tmp_path / "sshd_config", "\n".join(settings))
    (mount("mount", "-t", "tmpfs", "none", "/run") / "sshd").mkdir()
    arguments = [re.sub(r"\$\((\w+)\)", lambda name: str(variables[name[1]]), each) for each in node["args"]]
    cli.spawn(*node["command"][:-1], config, *arguments)
    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 2222)) == 0, "sshd")

    ssh = f"-F none -i {key} -p 2222 -o HostName=127.0.0.1 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    data.write(tmp_path / "rank.py", RANK)
    cli.spawn(
        *["mpirun", "--allow-run-as-root", "--host", "localhost:1,second:2", "--bind-to", "none"],
        *["--mca", "plm_rsh_args", ssh, "--mca", "oob_tcp_if_include", "lo"],
        *["-x", "RANK_VARIABLE=OMPI_COMM_WORLD_RANK", sys.executable, "rank.py"],
        env=variables,
    ).finish()
    assert sorted(seen_by(tmp_path, 3)) == list(range(101))


def test_deepspeed_saves_and_resumes_with_the_loaders_state(cli, socket_path, tmp_path):
    variables = {"SHARDFEED_SOCKET": socket_path, "PYTHONPATH": DEEPSPEED, "DS_ACCELERATOR": "cpu"}
    launcher = [sys.executable, DEEPSPEED / "bin/deepspeed", "--num_accelerators=2", "--master_addr=127.0.0.1"]
    seen = []
    for _ in range(2):
        script = Path(__file__).with_name("deepspeed_job.py")
        cli.spawn(*launcher, script, env=variables | {"GLOO_SOCKET_IFNAME": "lo"}).finish(timeout=200)
        seen.append(seen_by(tmp_path, 2))
    assert (len(seen[0]), sorted(seen[0] + seen[1])) == (40, list(range(101)))


def test_the_flux_wrapper_gives_torch_its_variables(cli):
    """Flux itself has no package here, so its variables are set as its manual gives them."""
    flux = {"FLUX_TASK_RANK": 5, "FLUX_JOB_SIZE": 8, "FLUX_TASK_LOCAL_ID": 1, "FLUX_JOB_NNODES": 2}
    names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"]
    wrapper = REPO / "examples/frameworks/flux_rank.sh"
    printed = cli.spawn("bash", wrapper, "printenv", *names, env=flux | {"SHARDFEED_JOB": "llm"}).finish().stdout
    assert printed.split() == ["5", "8", "1", "4", "llm-node-0-0.llm"]
