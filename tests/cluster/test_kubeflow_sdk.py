"""`integrations.kubeflow.dataset`, through Kubeflow's own SDK to a real API server."""

import json
import re
import subprocess
import sys

import pytest
from kubeflow.trainer import KubernetesBackendConfig, TrainerClient, options
from support import REPO, data

import shardfeed
from cluster.trainjobs import jobs_of, merge, runtimes
from shardfeed.integrations.kubeflow import dataset

GROUP = "trainer.kubeflow.org"


@pytest.fixture(scope="module", autouse=True)
def trainer_kinds(kubectl):
    """Trainer's packages do not have its CRDs, so these take any keys. The SDK's models have checked them."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, scope in [("TrainJob", "Namespaced"), ("ClusterTrainingRuntime", "Cluster")]:
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{names['plural']}.{GROUP}"},
            "spec": {"group": GROUP, "scope": scope, "names": names, "versions": [version]},
        }
        kubectl("create", "-f", "-", document=definition).check_returncode()
    kubectl("wait", "--for=condition=established", "crd", "--all").check_returncode()
    for runtime in runtimes().values():
        kubectl("create", "-f", "-", document=runtime).check_returncode()


def stored(kubectl, name):
    return json.loads(kubectl("get", "trainjob", name, "-o", "json").stdout)["spec"]


def sidecar_variables(spec, job="node"):
    """As the kubelet would set them."""
    runtime = runtimes()[spec["runtimeRef"]["name"]]["spec"]
    for patch in spec["runtimePatches"]:
        runtime = merge(runtime, patch["trainingRuntimeSpec"])
    sidecar, _ = jobs_of(runtime)[job]["template"]["spec"]["initContainers"]
    expanded = {"$$": "$"}
    return {
        each["name"]: re.sub(r"\$\$|\$\(\w+\)", lambda found: expanded.get(found[0], "expanded"), each["value"])
        for each in sidecar["env"]
    }


@pytest.fixture
def submit(kubectl):
    client = TrainerClient(KubernetesBackendConfig(config_file=str(kubectl.config), namespace="default"))
    return lambda runtime, *options: stored(kubectl, client.train(runtime=runtime, options=list(options)))


def test_a_sidecar_with_the_jobs_variables_serves_what_was_asked_for(submit, cli, tmp_path):
    rows = [{"id": at, "tag": ["$(HOME)", "other"][at % 2], "x": 0} for at in range(4)]
    files = [data.write(tmp_path / f"{at}.jsonl", data.jsonl(rows[at : at + 2])) for at in (0, 2)]
    asked = dataset(files, where="tag = '$(HOME)'", columns=["id", "tag"], copy=True, cache_limit="1GB")
    variables = sidecar_variables(submit("torch-shardfeed", asked))
    for name in ("LISTEN", "CACHE_DIR", "SOCKET"):
        del variables[f"SHARDFEED_{name}"]
    cli.start("serve", "--socket", tmp_path / "s", env=variables)
    with shardfeed.Loader(socket=tmp_path / "s", batch_size=4, format="arrow") as loader:
        assert next(iter(loader)).to_pylist() == [{"id": at, "tag": "$(HOME)"} for at in (0, 2)]


def test_it_reaches_a_launcher_and_leaves_room_for_the_users_own_patch(submit):
    labels = options.JobSetTemplatePatch(metadata={"labels": {"team": "a"}})
    asked = dataset("c4", jobs=["node", "launcher"], streamed=True, tokenizer="gpt2", text_column=["a", "b"])
    spec = submit("deepspeed-shardfeed", asked, options.RuntimePatch(options.TrainingRuntimeSpecPatch(labels)))
    assert len({patch["manager"] for patch in spec["runtimePatches"]}) == 2
    expected = {"SOURCE": "c4", "STREAMED": "1", "TOKENIZER": "gpt2", "TEXT_COLUMN": "a", "TEXT_PAIR": "b"}
    for job in ("node", "launcher"):
        assert {name: sidecar_variables(spec, job)[f"SHARDFEED_{name}"] for name in expected} == expected


@pytest.mark.parametrize(
    ("source", "given", "cause"),
    [
        ("https://host/a.json?token=SECRET", {}, "as SHARDFEED_SOURCE"),
        ("c4", {"mirror": "https://user:SECRET@host"}, "as SHARDFEED_MIRROR"),
        ("/photos", {"metadata": "https://host/a.csv?token=SECRET"}, "as SHARDFEED_METADATA"),
        ("c4", {"tokenizer": object()}, "live tokenizer"),
        ("c4", {"max_shard": 1}, "did you mean `max_shards`"),
    ],
)
def test_what_a_trainjob_cannot_hold_is_refused(source, given, cause):
    with pytest.raises(shardfeed.UsageError, match=cause) as caught:
        dataset(source, **given)
    assert "SECRET" not in str(caught.value)


def test_the_examples_command_trains_on_the_sidecars_data(kubectl, cli, fashion_mnist, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kubectl.config))
    example = [sys.executable, REPO / "examples/frameworks/kubeflow_job.py"]
    spec = stored(kubectl, subprocess.run(example, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())
    variables = sidecar_variables(spec)
    assert (spec["trainer"]["numNodes"], variables["SHARDFEED_SOURCE"]) == (2, "fashion-mnist")
    own = {"SHARDFEED_SOCKET": str(tmp_path / "s"), "SHARDFEED_CACHE_DIR": str(tmp_path / "cache")}
    cli.start("serve", "--mirror", fashion_mnist, env=variables | own | {"SHARDFEED_LISTEN": ""})
    for name, value in (own | {"PET_NPROC_PER_NODE": "2", "PET_MASTER_ADDR": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    trained = subprocess.run(spec["trainer"]["command"], cwd=tmp_path, capture_output=True, text=True)
    losses = re.findall(r"loss (\d\.\d+)", trained.stdout)
    assert len(losses) == 2 and max(map(float, losses)) < 1.2, trained.stderr
