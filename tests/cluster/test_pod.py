"""The image, and the manifests' own containers, under podman. They are started in a kubelet's order."""

import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support import REPO, data, wait_until

from cluster.podman import IMAGE, podman_in
from cluster.trainjobs import patched_job, trainjobs

TRAINER_UID = 1000


@pytest.fixture(scope="module", autouse=True)
def podman(tmp_path_factory):
    with podman_in(tmp_path_factory.mktemp("podman")):
        yield


@pytest.fixture(autouse=True)
def no_container_is_left():
    yield
    subprocess.run(["podman", "rm", "--all", "--force", "--time=0"], check=True, capture_output=True)


def run_image(cli, *args, options=(), variables=None):
    settings = [f"--env={name}={value}" for name, value in (variables or {}).items()]
    return cli.spawn("podman", "run", "--rm", "--network=host", "--shm-size=64m", *options, *settings, IMAGE, *args)


class Pod:
    def __init__(self, cli, name, folder, claims, **sidecar_variables):
        self.cli, self.spec = cli, patched_job(trainjobs()[name])["template"]["spec"]
        self.group, self.volumes = self.spec["securityContext"]["fsGroup"], {}
        for volume in self.spec["volumes"]:
            path = self.volumes[volume["name"]] = (folder if "emptyDir" in volume else claims) / volume["name"]
            path.mkdir(parents=True, exist_ok=True)
            os.chown(path, 0, self.group)
            path.chmod(0o2770)
        sidecar, self.waiter = self.spec["initContainers"]
        self.sidecar = self.start(sidecar, *sidecar["args"], **sidecar_variables)
        wait_until(lambda: status_of(sidecar["startupProbe"]["httpGet"]) == 200, "the startup probe")

    def start(self, container, *args, options=(), **variables):
        security = container.get("securityContext", {})
        options = [
            *options,
            f"--name={container['name']}",
            f"--user={security.get('runAsUser', TRAINER_UID)}",
            f"--group-add={self.group}",
            "--cap-drop=all",
            *(["--read-only", "--read-only-tmpfs=false"] if security.get("readOnlyRootFilesystem") else []),
            *(f"--volume={self.volumes[each['name']]}:{each['mountPath']}" for each in container["volumeMounts"]),
        ]
        own = {each["name"]: each["value"] for each in container["env"] if "value" in each}
        return run_image(self.cli, *args, options=options, variables=own | variables)

    def wait(self):
        return self.start(self.waiter, *self.waiter["args"])

    def train(self, *args):
        """This machine's Python stands in for a training image. The cache is not among its mounts."""
        (node,) = self.spec["containers"]
        roots = ["/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, REPO / "python", REPO / "examples"]
        options = [f"--volume={root}:{root}:ro" for root in dict.fromkeys(roots) if Path(root).exists()]
        options += ["--tmpfs=/tmp", f"--workdir={REPO}", f"--entrypoint={sys.prefix}/bin/{node['command'][0]}"]
        launcher = {"PET_NNODES": 1, "PET_NPROC_PER_NODE": 2, "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": 29500}
        variables = {"HOME": "/tmp", "USER": "trainer", "GLOO_SOCKET_IFNAME": "lo", **launcher}
        return self.start(node, *node["command"][1:], *args, options=options, **variables)

    def stop(self):
        self.sidecar.send_signal(signal.SIGTERM)
        self.sidecar.finish(timeout=10)
        assert not list(self.volumes["shardfeed-socket"].iterdir())


def status_of(probe):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{probe['port']}{probe['path']}").status
    except OSError as error:
        return getattr(error, "code", None)


@pytest.fixture
def pod(cli, tmp_path):
    return lambda name, run="first", **variables: Pod(cli, name, tmp_path / run, tmp_path / "claims", **variables)


def test_the_image_is_small_and_not_root(cli):
    fields = cli.spawn("podman", "image", "inspect", IMAGE).finish().json()[0]
    # The command is nearly all of it. A base image or debug symbols would exceed this.
    assert fields["Size"] < 70e6
    assert fields["Config"]["User"] == "65532:65532"
    assert run_image(cli, "--version").finish().stdout == cli("--version").stdout


def test_fashion_mnist_trains_as_another_user_and_a_second_job_fetches_nothing(pod, make_origin, fashion_mnist):
    origin = make_origin(fashion_mnist)
    first = pod("persistent-cache", SHARDFEED_MIRROR=origin.url)
    first.wait().finish()
    output = first.train("--epochs=1").finish(timeout=240).stdout
    assert float(re.search(r"test accuracy ([\d.]+)% of 10000", output)[1]) > 80
    first.stop()

    origin.clear_log()
    second = pod("persistent-cache", "second", SHARDFEED_MIRROR=origin.url)
    second.wait().finish()
    second.stop()
    assert not origin.requests()


def test_c4_trains_on_the_sidecars_tokens(pod, hub):
    hub.upload("allenai/c4", data.shards(2, rows=400, name="en/c4-train.{:05}-of-01024.json.gz"))
    hub.upload("openai-community/gpt2", data.tokenizer_files(), kind="models")
    job = pod("c4", HF_ENDPOINT=hub.url, SHARDFEED_PEER_TOKEN="secret", SHARDFEED_IDLE_TIMEOUT="2s")
    job.wait().finish()
    assert "step 2 loss" in job.train("--steps=2", "--vocab-size=16").finish(timeout=240).stdout
    job.stop()


def test_a_bad_source_fails_the_wait_with_the_cause_and_the_sidecar_stays_up(pod, origin):
    job = pod("fashion-mnist", SHARDFEED_MIRROR=origin.url)
    assert "404" in job.wait().finish(code=3).stderr
    assert job.waiter["terminationMessagePolicy"] == "FallbackToLogsOnError"
    assert status_of({"port": 7070, "path": "/healthz"}) == 200
    job.stop()


def test_probes_pass_during_a_slow_download_which_survives_a_suspension(pod, make_origin, fashion_mnist):
    origin = make_origin(fashion_mnist)
    origin.hold(after=20_000_000, path="train-images")
    first = pod("persistent-cache", SHARDFEED_MIRROR=origin.url)
    metrics = f"http://127.0.0.1:{first.spec['initContainers'][0]['ports'][0]['containerPort']}/metrics"
    wait_until(lambda: re.search(rb"origin_bytes_total 2[4-9]\d{6}", urllib.request.urlopen(metrics).read()), "24 MB")
    assert status_of(first.spec["initContainers"][0]["livenessProbe"]["httpGet"]) == 200
    first.stop()
    origin.clear_faults()
    origin.release()

    origin.clear_log()
    resumed = pod("persistent-cache", "resumed", SHARDFEED_MIRROR=origin.url)
    resumed.wait().finish()
    assert origin.bytes_sent("train-images") < 15_000_000
    resumed.stop()


def test_the_image_is_a_dataset_initializer(cli, hub, tmp_path):
    files = data.shards(2, name="data/{}.jsonl.gz") | {"README.md": b"A dataset", "extra/big.bin": b"x"}
    hub.upload("org/gated", files, access="gated")
    (tmp_path / "workspace").mkdir(mode=0o777)
    (tmp_path / "workspace").chmod(0o777)
    variables = {"STORAGE_URI": "hf://org/gated", "ACCESS_TOKEN": hub.token, "IGNORE_PATTERNS": "*.bin, *.h5"}
    options = [f"--volume={tmp_path}/workspace:/workspace"]
    run_image(cli, options=options, variables=variables | {"HF_ENDPOINT": hub.url}).finish()
    folder = tmp_path / "workspace/dataset"
    found = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert found == {name: content for name, content in files.items() if name != "extra/big.bin"}
