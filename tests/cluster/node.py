"""A cluster of one node: a real kubelet, containerd, scheduler and controllers, beside the tests' API server."""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from support import REPO, data, wait_until
from support.command import Command

from cluster.podman import IMAGE, podman_in

# The pods' own network, which ends at this namespace.
GATEWAY = "10.99.0.1"
TRAINER_IMAGE = "localhost/shardfeed-trainer:0.1.0"
PAUSE_IMAGE = "localhost/pause:1"
# This machine's Python stands in for a training image.
PYTHON_ROOTS = [
    root
    for root in dict.fromkeys(map(str, ["/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, REPO / "python"]))
    if Path(root).exists()
]
CONTAINERD = """
version = 2
root = "{folder}/containerd"
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.99.0.0/24"}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failCgroupV1": False,
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "resolvConf": "",
    "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
    "featureGates": {"ContainerRestartRules": True, "KubeletCrashLoopBackOffMax": True},
}


class Node:
    def __init__(self, kubectl, folder):
        self.run, self.folder = kubectl, folder

    def kubectl(self, *args, document=None):
        result = self.run(*args, document=document)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create(self, kind, name, spec, version="v1"):
        document = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "-f", "-", document=document)

    def get(self, *args):
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def until(self, condition, what, timeout=90):
        def unhurried():
            return condition() or time.sleep(0.3)

        try:
            return wait_until(unhurried, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.kubectl('describe', 'pods', '--all-namespaces')}") from None

    def claim(self, name, path):
        """A claim on a folder of the node, which the restricted level allows where it refuses a hostPath."""
        common = {"accessModes": ["ReadWriteMany"], "storageClassName": name}
        size = {"storage": "1Gi"}
        self.create("PersistentVolume", name, common | {"capacity": size, "hostPath": {"path": str(path)}})
        self.create("PersistentVolumeClaim", name, common | {"resources": {"requests": size}, "volumeName": name})
        return {"persistentVolumeClaim": {"claimName": name}}

    def ctr(self, *args):
        command = ["ctr", "--address", self.folder / "containerd.sock", "--namespace=k8s.io", *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def kill(self, status):
        self.ctr("tasks", "kill", "--signal=KILL", status["containerID"].removeprefix("containerd://"))

    def log(self, pod, container):
        """Of all its starts."""
        files = sorted(self.folder.glob(f"logs/*_{pod['metadata']['uid']}/{container}/*.log"))
        return "".join(line.split(" ", 3)[3] for file in files for line in file.read_text().splitlines(True))


def build_images(folder):
    context = folder / "context"
    data.write(context / "Dockerfile", 'FROM scratch\nCOPY busybox /\nENTRYPOINT ["/busybox", "sleep", "1d"]\n')
    shutil.copy(shutil.which("busybox"), context)
    with podman_in(folder / "podman") as build:
        build(PAUSE_IMAGE, context / "Dockerfile", context)
        subprocess.run(["podman", "tag", PAUSE_IMAGE, TRAINER_IMAGE], check=True)
        images = ["--multi-image-archive", IMAGE, PAUSE_IMAGE, TRAINER_IMAGE]
        subprocess.run(["podman", "save", "--quiet", "--output", folder / "images.tar", *images], check=True)


@contextlib.contextmanager
def python_volume(folder):
    """The roots, each read-only under its number."""
    with contextlib.ExitStack() as stack:
        for number, root in enumerate(PYTHON_ROOTS):
            (place := folder / str(number)).mkdir(parents=True)
            subprocess.run(["mount", "--bind", "--read-only", root, place], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", place], check=True)
        yield folder


@contextlib.contextmanager
def running_node(kubectl, folder):
    build_images(folder)
    data.write(folder / "containerd.toml", CONTAINERD.format(folder=folder, pause=PAUSE_IMAGE))
    data.write(folder / "cni/pods.conflist", json.dumps(NETWORK))
    own = {"containerRuntimeEndpoint": f"unix://{folder}/containerd.sock", "podLogsDir": f"{folder}/logs"}
    data.write(folder / "kubelet.json", json.dumps(KUBELET | own))
    subprocess.run(["ip", "address", "add", f"{GATEWAY}/32", "dev", "lo"], check=True)
    node, keys = Node(kubectl, folder), kubectl.config.parent
    with python_volume(folder / "python") as python, Command(folder) as command:
        common = [f"--kubeconfig={kubectl.config}", "--leader-elect=false", "--secure-port=0"]
        command.spawn("kube-scheduler", *common)
        command.spawn("kube-controller-manager", *common, f"--root-ca-file={keys}/certs/apiserver.crt")
        namespaces = ["unshare", "--mount", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc"]
        node.process = command.spawn(*namespaces, "bash", REPO / "tests/cluster/node.sh", kubectl.config)

        def is_ready():
            assert node.process.poll() is None, node.process.output()[1][-3000:]
            nodes = node.get("nodes")["items"]
            return nodes and not nodes[0]["spec"].get("taints")

        node.until(is_ready, "the node")
        node.python = node.claim("python", python)
        yield node
        subprocess.run(["pkill", "-TERM", "--parent", str(node.process.pid)], check=True)
        node.process.wait()
