"""The manifests in deploy/kubeflow, and the pods that Trainer would make of them."""

import copy
import functools
import os
import subprocess

import yaml
from support import REPO

DEPLOY = REPO / "deploy/kubeflow"


def kustomize(folder):
    built = subprocess.run(["kubectl", "kustomize", folder], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return list(yaml.safe_load_all(built.stdout))


def overlay(folder, **kustomization):
    """Builds a user's own kustomization. It may name our folders by their paths."""
    for key in ("resources", "components"):
        kustomization[key] = [os.path.relpath(path, folder) for path in kustomization.get(key, [])]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return by_name(kustomize(folder))


def by_name(documents):
    return {document["metadata"]["name"]: document for document in documents}


@functools.cache
def runtimes():
    return by_name(kustomize(DEPLOY))


def examples():
    return [document for path in sorted(DEPLOY.glob("examples/*")) for document in yaml.safe_load_all(path.read_text())]


def trainjobs():
    return {job["metadata"]["name"]: job for job in examples() if job["kind"] == "TrainJob"}


def merge(base, patch):
    """A strategic merge, in which every list is keyed by name. It keeps the order of `base`."""
    if isinstance(patch, dict):
        return {**(base or {}), **{key: merge((base or {}).get(key), value) for key, value in patch.items()}}
    if isinstance(patch, list):
        named = {item["name"]: item for item in base or []}
        return list((named | {item["name"]: merge(named.get(item["name"]), item) for item in patch}).values())
    return patch


def jobs_of(spec):
    """The Job specs in a runtime's spec, by name."""
    return {job["name"]: job["template"]["spec"] for job in spec["template"]["spec"]["replicatedJobs"]}


def patched_job(trainjob, installed=None):
    spec = copy.deepcopy((installed or runtimes())[trainjob["spec"]["runtimeRef"]["name"]]["spec"])
    for patch in trainjob["spec"]["runtimePatches"]:
        spec = merge(spec, patch["trainingRuntimeSpec"])
    job = jobs_of(spec)["node"]
    job["template"]["spec"]["containers"][0]["command"] = trainjob["spec"]["trainer"]["command"]
    return job
