"""The manifests in deploy/kubeflow, and the pods that Trainer would make of them."""

import copy
import functools
import subprocess

import yaml
from support import REPO

DEPLOY = REPO / "deploy/kubeflow"


@functools.cache
def runtimes():
    built = subprocess.run(["kubectl", "kustomize", DEPLOY], capture_output=True, text=True, check=True).stdout
    return {runtime["metadata"]["name"]: runtime for runtime in yaml.safe_load_all(built)}


def examples():
    return [document for path in sorted(DEPLOY.glob("examples/*")) for document in yaml.safe_load_all(path.read_text())]


def trainjobs():
    return {job["metadata"]["name"]: job for job in examples() if job["kind"] == "TrainJob"}


def merge(base, patch):
    """A strategic merge, in which every list is keyed by name."""
    if isinstance(patch, dict):
        return {**(base or {}), **{key: merge((base or {}).get(key), value) for key, value in patch.items()}}
    if isinstance(patch, list):
        named = {item["name"]: item for item in base or []}
        return list((named | {item["name"]: merge(named.get(item["name"]), item) for item in patch}).values())
    return patch


def jobs_of(spec):
    """The Job specs in a runtime's spec, by name."""
    return {job["name"]: job["template"]["spec"] for job in spec["template"]["spec"]["replicatedJobs"]}


def patched_job(trainjob):
    spec = copy.deepcopy(runtimes()[trainjob["spec"]["runtimeRef"]["name"]]["spec"])
    for patch in trainjob["spec"]["runtimePatches"]:
        spec = merge(spec, patch["trainingRuntimeSpec"])
    job = jobs_of(spec)["node"]
    job["template"]["spec"]["containers"][0]["command"] = trainjob["spec"]["trainer"]["command"]
    return job
