"""Our pods under a real kubelet, in a namespace with a ResourceQuota and the restricted Pod Security level."""

import json
import re
import sys
import time
import urllib.request

import pytest
import yaml
from support import REPO, data
from support.relay import Relay

from cluster.node import GATEWAY, PYTHON_ROOTS, running_node
from cluster.trainjobs import DEPLOY, kustomize, merge, overlay, patched_job, trainjobs

FILES = data.shards(4)
# It holds no table while it waits for the test, so all that it reads comes from whichever daemon is there by then.
TRAINER = """
import os, time, shardfeed
def wait_for(name):
    print("waiting for", name, flush=True)
    while not os.path.exists(f"/orders/{name}"):
        time.sleep(0.05)
loader = shardfeed.Loader(batch_size=10, format="numpy", shuffle=shardfeed.Windowed(shards=1))
wait_for("train")
ids = sorted(int(id) for batch in loader for id in batch["id"])
print("read", ids == list(range(200)), "as", os.getuid(), "by", loader.stats()["mode"], flush=True)
wait_for("end")
"""
TRAINED = "read True as 1000 by daemon"
RESTRICTED = {
    "runAsUser": 1000,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
SMALL = {"cpu": "500m", "memory": "512Mi"}


@pytest.fixture(scope="module")
def node(kubectl, tmp_path_factory):
    with running_node(kubectl, tmp_path_factory.mktemp("node")) as node:
        node.create("ResourceQuota", "quota", {"hard": {"limits.cpu": "64", "limits.memory": "1Ti"}})
        node.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        yield node
        node.kubectl("delete", "resourcequota", "quota")
        node.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce-")


@pytest.fixture
def source(node, origin):
    data.write_all(origin.root, FILES)
    with Relay(origin.url, host=GATEWAY) as relay:
        yield relay.url + "/part-{000..003}.jsonl.gz"


class Job:
    def __init__(self, node, name, orders):
        self.node, self.name, self.orders = node, name, orders

    def submit(self, spec):
        """With this machine's Python in the trainer's container."""
        mounts = [
            {"name": "python", "mountPath": root, "subPath": str(number), "readOnly": True}
            for number, root in enumerate(PYTHON_ROOTS)
        ]
        pod = spec["template"]["spec"]
        pod["volumes"] += [
            {"name": "python", **self.node.python},
            {"name": "orders", **self.node.claim(f"{self.name}-orders", self.orders)},
        ]
        (trainer,) = pod["containers"]
        trainer["volumeMounts"] += [*mounts, {"name": "orders", "mountPath": "/orders"}]
        trainer["command"] = [sys.executable, "-c", TRAINER]
        trainer |= {"securityContext": RESTRICTED, "resources": {"limits": SMALL}}
        # Python as process 1 would ignore SIGTERM.
        pod["shareProcessNamespace"] = True
        spec["template"]["metadata"] = {"labels": {"jobset.sigs.k8s.io/jobset-name": self.name}}
        self.node.create("Job", self.name, spec, "batch/v1")

    def pods(self):
        return self.node.get("pods", f"--selector=batch.kubernetes.io/job-name={self.name}")["items"]

    def status(self, container):
        (pod,) = self.pods()
        statuses = pod["status"].get("initContainerStatuses", []) + pod["status"]["containerStatuses"]
        return next(status for status in statuses if status["name"] == container)

    def wait_for_output(self, text, times=1):
        def has_it():
            return [pod for pod in self.pods() if self.node.log(pod, "node").count(text) >= times]

        pod = self.node.until(has_it, text)[0]
        self.node.until(lambda: "running" in self.status("node")["state"], "the pod's status")
        return pod

    def order(self, name):
        (self.orders / name).touch()

    def outcome(self):
        def ended():
            conditions = self.node.get("job", self.name)["status"].get("conditions", [])
            return [each for each in conditions if each["type"] in ("Complete", "Failed")]

        return self.node.until(ended, "the end of the job")[0]


@pytest.fixture
def job(node, tmp_path, request):
    (tmp_path / "orders").mkdir(mode=0o755)
    name = re.sub("[^a-z]", "-", request.node.name)[5:35].strip("-")
    yield Job(node, name, tmp_path / "orders")
    node.kubectl("delete", "job", name, "--cascade=foreground", "--ignore-not-found")


@pytest.fixture
def as_trainer_builds_it(tmp_path):
    """The sidecar is made smaller, as the manual shows, for this node may have two cores."""
    (patch,) = re.findall(r"```yaml\n(patches:.*?)```", (REPO / "docs/kubeflow.md").read_text(), re.S)
    patches = yaml.safe_load(patch.replace('"8"', SMALL["cpu"]).replace("16Gi", SMALL["memory"]))

    def build(example, source, components=()):
        installed = overlay(tmp_path, resources=[DEPLOY], components=components, **patches)
        spec = patched_job(trainjobs()[example], installed)
        sidecar = {"name": "shardfeed", "env": [{"name": "SHARDFEED_SOURCE", "value": source}]}
        return merge(spec, {"template": {"spec": {"initContainers": [sidecar]}}})

    return build


def test_a_job_outlives_a_killed_sidecar_and_a_killed_trainer_and_completes(
    node, job, as_trainer_builds_it, source, origin
):
    job.submit(as_trainer_builds_it("fashion-mnist", source, [DEPLOY / "restart-in-place"]))
    pod = job.wait_for_output("waiting for train")
    assert pod["status"]["qosClass"] == "Guaranteed"
    starts = [job.status(name)["state"] for name in ("shardfeed", "shardfeed-wait", "node")]
    times = [next(iter(state.values()))["startedAt"] for state in starts]
    assert (times, [*map(list, starts)]) == (sorted(times), [["running"], ["terminated"], ["running"]])
    origin.clear_log()

    node.kill(job.status("node"))
    job.wait_for_output("waiting for train", times=2)
    node.kill(job.status("shardfeed"))
    job.order("train")
    job.wait_for_output(TRAINED)
    job.order("end")
    assert job.outcome()["type"] == "Complete"
    assert [job.status(name)["restartCount"] for name in ("shardfeed", "node")] == [1, 1]
    assert job.status("shardfeed")["state"]["terminated"]["exitCode"] == 0
    assert not origin.bytes_sent()


def test_a_bad_source_fails_the_job_once_with_its_cause(job, as_trainer_builds_it, source):
    job.submit(as_trainer_builds_it("fashion-mnist", source.replace("part-", "absent-")))
    assert job.outcome()["reason"] == "PodFailurePolicy"
    ended = job.status("shardfeed-wait")["state"]["terminated"]
    assert (ended["exitCode"], "404" in ended["message"], "absent-" in ended["message"]) == (3, True, True)


def test_a_patch_that_puts_the_wait_first_fails_the_job_with_that_cause(job, as_trainer_builds_it, source):
    spec = as_trainer_builds_it("fashion-mnist", source)
    containers = spec["template"]["spec"]["initContainers"]
    containers.reverse()
    (timeout,) = (each for each in containers[0]["env"] if each["name"] == "SHARDFEED_START_TIMEOUT")
    timeout["value"] = "1s"
    job.submit(spec)
    assert job.outcome()["reason"] == "PodFailurePolicy"
    assert "has to list the first" in job.status("shardfeed-wait")["state"]["terminated"]["message"]


def test_suspending_and_deleting_free_the_node_and_a_persistent_cache_is_kept(
    node, job, as_trainer_builds_it, source, origin, tmp_path
):
    def frees_the_node(*command):
        started = time.monotonic()
        node.kubectl(*command)
        node.until(lambda: not job.pods() and not node.ctr("tasks", "list", "--quiet"), "an empty node")
        # The kubelet kills a container that has not stopped after 30 s.
        return time.monotonic() - started < 25

    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    node.claim("shardfeed-cache", tmp_path / "cache")
    job.submit(as_trainer_builds_it("persistent-cache", source))
    job.wait_for_output("waiting for train")
    assert frees_the_node("patch", "job", job.name, "--patch", json.dumps({"spec": {"suspend": True}}))

    origin.clear_log()
    job.order("train")
    node.kubectl("patch", "job", job.name, "--patch", json.dumps({"spec": {"suspend": False}}))
    job.wait_for_output(TRAINED)
    assert not origin.bytes_sent()
    assert frees_the_node("delete", "job", job.name)


def test_two_pods_of_another_user_share_the_daemonsets_cache(node, job, source, origin):
    for document in kustomize(REPO / "deploy/daemonset"):
        node.kubectl("create", "-f", "-", document=document)
    node.kubectl("rollout", "status", "daemonset/shardfeed", "--namespace=shardfeed", "--timeout=90s")
    node.kubectl("label", "--overwrite", "namespace", "default", "pod-security.kubernetes.io/enforce=privileged")
    spec = yaml.safe_load((REPO / "deploy/daemonset/example-job.yaml").read_text())["spec"]
    trainer = {"name": "node", "env": [{"name": "SHARDFEED_SOURCE", "value": source}]}
    job.order("train")
    job.submit(merge(spec, {"completions": 2, "parallelism": 2, "template": {"spec": {"containers": [trainer]}}}))
    node.until(lambda: [TRAINED in node.log(pod, "node") for pod in job.pods()] == [True, True], "both pods")
    assert origin.bytes_sent() == sum(map(len, FILES.values()))

    (daemon,) = node.get("pods", "--namespace=shardfeed")["items"]
    metrics = f"http://{daemon['status']['podIP']}:7070/metrics"
    assert f'job_name="{job.name}",user="1000"' in urllib.request.urlopen(metrics).read().decode()
    job.order("end")
    assert job.outcome()["type"] == "Complete"
    node.kubectl("label", "--overwrite", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    node.kubectl("delete", "daemonset/shardfeed", "--namespace=shardfeed", "--cascade=foreground")
