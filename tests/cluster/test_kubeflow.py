"""deploy/kubeflow against Trainer's own models and a real API server."""

import json

import pytest
from kubeflow_trainer_api import models

from cluster.trainjobs import DEPLOY, examples, jobs_of, overlay, patched_job, runtimes, trainjobs

MODELS = {
    "ClusterTrainingRuntime": models.TrainerV1alpha1ClusterTrainingRuntime,
    "TrainJob": models.TrainerV1alpha1TrainJob,
}


def lost_keys(given, kept, path=""):
    if isinstance(given, list):
        return [key for pair in zip(given, kept, strict=True) for key in lost_keys(*pair, path)]
    if not isinstance(given, dict):
        return []
    lost = [f"{path}.{key}" for key in given if key not in kept]
    return lost or [key for name in given for key in lost_keys(given[name], kept[name], f"{path}.{name}")]


def round_trip(document):
    return lost_keys(document, MODELS[document["kind"]].from_dict(document).to_dict())


def test_no_key_is_lost_in_trainers_models():
    frameworks = {runtime["metadata"]["labels"]["trainer.kubeflow.org/framework"] for runtime in runtimes().values()}
    assert frameworks == {"torch", "deepspeed", "flux", "jax", "xgboost"}
    for document in [*runtimes().values(), *trainjobs().values()]:
        assert round_trip(document) == []
    misspelt = json.loads(json.dumps(trainjobs()["c4"]).replace("initContainers", "initContainer"))
    assert round_trip(misspelt)[0].endswith(".initContainer")


def test_every_job_has_the_sidecar_and_then_the_wait():
    for runtime in runtimes().values():
        for job in jobs_of(runtime["spec"]).values():
            pod = job["template"]["spec"]
            assert [(each["args"][0], each.get("restartPolicy")) for each in pod["initContainers"]] == [
                ("serve", "Always"),
                ("wait", None),
            ]
            assert "SHARDFEED_SOCKET" in {variable["name"] for variable in pod["containers"][0]["env"]}
            assert all(each["resources"]["limits"] == each["resources"]["requests"] for each in pod["initContainers"])
            assert job["podFailurePolicy"]["rules"][0]["action"] == "FailJob"


def test_the_component_fits_a_namespaced_runtime_and_mlx_and_refuses_one_with_no_node(tmp_path):
    def with_sidecar(text):
        (tmp_path / "own.yaml").write_text(text)
        (tmp_path / "job.yaml").write_text((DEPLOY / "examples/flux.yaml").read_text())
        resources = [tmp_path / "own.yaml", tmp_path / "job.yaml"]
        return overlay(tmp_path, resources=resources, components=[DEPLOY / "sidecar"])

    text = (DEPLOY / "runtimes/deepspeed.yaml").read_text().replace("ClusterTraining", "Training")
    built = with_sidecar(text.replace("deepspeed", "mlx"))
    for job in map(jobs_of(built["mlx-shardfeed"]["spec"]).get, ["node", "launcher"]):
        assert len(job["template"]["spec"]["initContainers"]) == 2
    assert built["flux"] == trainjobs()["flux"]
    with pytest.raises(AssertionError, match=r"name=node"):
        with_sidecar(text.replace("\n        - name: node", "\n        - name: worker"))


@pytest.fixture
def dry_run(kubectl):
    return lambda document: kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", document=document)


def as_job(spec):
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec}


def test_every_job_passes_a_real_api_servers_dry_run(dry_run):
    specs = [job for runtime in runtimes().values() for job in jobs_of(runtime["spec"]).values()]
    specs += map(patched_job, trainjobs().values())
    for document in [*map(as_job, specs), *(each for each in examples() if each["kind"] != "TrainJob")]:
        result = dry_run(document)
        assert result.returncode == 0, result.stderr
    specs[-1]["template"]["spec"]["volumes"].pop()
    assert "Not found" in dry_run(as_job(specs[-1])).stderr
