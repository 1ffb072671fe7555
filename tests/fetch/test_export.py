"""With the network gone, unmodified libraries read what --export and --hub-cache wrote."""

import json
import sys

from support.data import WORDS, documents, read_idx, shards, tokenizer_files, write_all

TORCHVISION = """
import sys, torchvision
for train in (True, False):
    data = torchvision.datasets.FashionMNIST(sys.argv[1], train=train, download=False)
    print(data.data.sum().item(), data.targets[:20].tolist())
"""
DATASETS = """
import json, os, datasets
files = json.load(open(os.environ["HF_DATA_FILES_MANIFEST"]))
for split in ("train", "validation"):
    print(json.dumps(list(datasets.load_dataset("json", data_files=files[split], split="train", streaming=True))))
"""
TRANSFORMERS = """
import sys, transformers
print(transformers.AutoTokenizer.from_pretrained("org/model")(sys.argv[1])["input_ids"])
"""


def test_torchvision_reads_an_export_of_fashion_mnist(cli, fashion_mnist):
    cli("prefetch", "fashion-mnist", "--mirror", fashion_mnist, "--download-only", "--export", "root")
    expected = []
    for stem in ("train", "t10k"):
        images, labels = (
            read_idx(fashion_mnist / f"{stem}-{kind}-ubyte.gz") for kind in ("images-idx3", "labels-idx1")
        )
        expected.append(f"{images.sum()} {labels[:20].tolist()}")
    assert cli.python(TORCHVISION, "root").stdout.splitlines() == expected


def test_datasets_streams_the_files_that_env_sh_points_to(cli, hub):
    files = shards(2, name="en/c4-train.{:05}-of-01024.json.gz")
    hub.upload("allenai/c4", files | shards(1, name="en/c4-validation.{:05}-of-00008.json.gz", start=900))
    folder = "it's $(an) export"
    cli("prefetch", "c4", "--download-only", "--export", folder)
    hub.stop()
    shell = ["sh", "-c", '. "./$0/env.sh" && exec "$@"', folder]
    result = cli.spawn(sys.executable, "-c", DATASETS, wrap=shell, env={"HF_HUB_OFFLINE": 1}).finish(timeout=120)
    assert [json.loads(line) for line in result.stdout.splitlines()] == [documents(100), documents(50, 900)]
    cli("prefetch", "--offline", wrap=shell)


def test_auto_tokenizer_loads_from_the_hub_cache(cli, hub, tmp_path):
    hub.upload("org/set", shards(1))
    hub.upload("org/model", tokenizer_files(), kind="models")
    cli("prefetch", "hf://datasets/org/set", "--tokenizer", "org/model", "--hub-cache", "hub-cache")
    hub.stop()
    variables = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "hub-cache"}
    assert cli.python(TRANSFORMERS, " ".join(WORDS[:3]), env=variables).stdout == "[2, 3, 4]\n"


def test_the_hub_cache_keeps_a_main_that_it_has(cli, hub, tmp_path):
    hub.upload("org/set", shards(1))
    hub.upload("org/model", tokenizer_files(), kind="models", revision="v1")
    model = tmp_path / "hub-cache/models--org--model"
    write_all(model, {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/model.safetensors": "weights"})
    cli("prefetch", "hf://datasets/org/set", "--tokenizer", "org/model@v1", "--hub-cache", "hub-cache")
    assert (model / "refs/main").read_text() == "a" * 40
