"""The manual's Python samples and `shardfeed` commands run as written, on small data of the same names."""

import json
import os
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
import trl
import xgboost
from audio import sounds
from support import RELEASE, REPO, data, iceberg, pictures
from torch import distributed as dist
from torchvision.transforms import v2
from tuning import chats

import shardfeed
from shardfeed.integrations.xgboost import DataIter

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]
# These need servers, so tests/cluster runs the same calls.
ELSEWHERE = ("TrainerClient", "shardfeed serve")
SAMPLE = re.compile(r"```(python|sh|toml)\n(.*?)```", re.S)
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def samples(page):
    for language, code in SAMPLE.findall(page.read_text()):
        lines = [line for line in code.splitlines() if language != "sh" or line.startswith("shardfeed ")]
        if lines and not any(name in code for name in ELSEWHERE):
            yield language, "\n".join(lines)


def local_files(folder):
    photo, clip = pictures.encode(pictures.picture(64, 48)), sounds.encode(sounds.tone(440, 16000))
    rows = [{"text": "the shard " * 9, "label": at % 2, "score": 1, "meta": {"lang": "en"}} for at in range(200)]
    long = [{"text": "the shard " * 3000, "content": "of rank " * 3000, "score": 3}] * 9
    files = {f"data/{name}/{kind}/1.jpg": photo for name in ("pets", "imagenet") for kind in ("cat", "dog")}
    files |= {f"data/genres/{kind}/1.wav": clip for kind in ("jazz", "rock")}
    files |= {"bucket/speech/1.wav": clip, "bucket/speech/metadata.csv": "file_name,text\n1.wav,hi\n"}
    files |= dict.fromkeys(["chats.jsonl", "chats/0.jsonl"], data.jsonl(chats.conversations(20)))
    files |= dict.fromkeys(["bucket/code/0.jsonl", "math/0.jsonl"], data.jsonl(long))
    files |= dict.fromkeys(["train.bin", "bucket/corpus_text_document.bin"], np.ones(4096, "u2").tobytes())
    files["bucket/corpus_text_document.idx"] = megatron_index(4096)
    files["host/imagenette2.tgz"] = data.gz(
        pictures.tar({f"a/{at}/{kind}/1.jpg": photo for at in ("train", "val") for kind in "xy"})
    )
    files["masks.tar"] = pictures.tar(
        {"1.jpg": photo, "1.png": pictures.encode(pictures.picture(64, 48).convert("L"), "PNG")}
    )
    files |= {"reviews.jsonl": data.jsonl(rows), "reviews.csv": "text,label\n" + "the shard,0\nof rank,1\n" * 100}
    data.write_all(folder, files | {"people/0.csv": "age,income,city,label\n30,1.5,Oslo,0\n40,2.5,Rome,1\n"})
    with zipfile.ZipFile(folder / "aptos.zip", "w") as archive:
        archive.writestr("train_images/a1.jpg", photo)
        archive.writestr("train.csv", "id_code,diagnosis\na1,2\n")
    np.savez(folder / "mnist.npz", x_train=np.zeros((9, 28, 28), "u1"), y_train=np.zeros(9, "u1"))
    pq.write_table(pa.table({"input_ids": [[1, 2], [3]]}), folder / "data.parquet")
    return long


def megatron_index(tokens):
    """Of one document of uint16 ids."""
    head = b"MMIDIDX\0\0" + np.uint64(1).tobytes() + b"\x08" + np.array([1, 2], "u8").tobytes()
    return head + np.int32(tokens).tobytes() + np.array([0, 0, 1], "i8").tobytes()


def tiny_model():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1024, **sizes))


@pytest.fixture
def stage(cli, hub, fashion_mnist, dead_url, tmp_path, monkeypatch):
    """What the samples take for granted: files, and then the places and names that they use."""
    monkeypatch.chdir(tmp_path)
    for name, value in {"HTTP_PROXY": dead_url, "HTTPS_PROXY": dead_url, "NO_PROXY": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    long = local_files(tmp_path)
    chats.tokenizer().save_pretrained("tokenizer")
    hub.upload("allenai/c4", data.shards(10, rows=400, name="en/c4-train.{:05}-of-01024.json.gz"))
    for name in ("ORG/web", "ORG/NAME"):
        hub.upload(name, {"train.jsonl": data.jsonl(long)})
    for name in ("gpt2", "bert-base-uncased"):
        hub.upload(name, data.tokenizer_files(), kind="models")
    hub.upload(CHAT_MODEL, tmp_path / "tokenizer", kind="models")
    return {
        '"fashion-mnist",': f'"fashion-mnist", mirror="{fashion_mnist}",',
        "/data/": "data/",
        "s3://bucket/": "bucket/",
        "https://host/": "host/",
        "--tokenizer NAME": f"--tokenizer {CHAT_MODEL}",
        "9_000_000": "90",
        "num_workers=8": "num_workers=1",
        "SFTTrainer(model,": "SFTTrainer(model, trl.SFTConfig(use_cpu=True, bf16=False), processing_class=tokenizer,",
        # tests/gpu has these on a device.
        'device="cuda"': 'device="cpu"',
        'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))': "",
    }


def taken_for_granted(page, cli, tmp_path, request):
    """The names and places that only one page uses."""
    if page == "arrays-and-tables.md":
        table = iceberg.evolved(iceberg.catalog(tmp_path))
        return {}, {"iceberg+s3://lake/db/events/metadata/00042-….metadata.json": iceberg.source(table)}
    if page == "gpus.md":
        return {"model": torch.sum}, {}
    if page == "large-datasets.md":
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        request.addfinalizer(dist.destroy_process_group)
        return {}, {"load_state_dict(state,": "load_state_dict(loader.state_dict(),"}
    if page == "loader.md":
        cli("prefetch", "reviews.jsonl", "-o", "data.json")
        data.write(tmp_path / "state.json", json.dumps(shardfeed.Loader("data.json", batch_size=8).state_dict()))
        return {"correct": 0, "predicted": 0, "path": "saved.pt", "epochs": 4}, {"--step 41200": "--step 0"}
    return {}, {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if any(samples(page))], ids=lambda page: page.name)
def test_the_samples_run_and_each_loader_gives_a_batch(page, stage, cli, tmp_path, monkeypatch, request):
    made, original = [], shardfeed.Loader.__init__

    def make(loader, *args, **options):
        original(loader, *args, **options)
        made.append(loader)

    names, places = taken_for_granted(page.name, cli, tmp_path, request)
    monkeypatch.setattr(shardfeed.Loader, "__init__", make)
    modules = {"shardfeed": shardfeed, "torch": torch, "np": np, "xgboost": xgboost, "trl": trl, "v2": v2, "dist": dist}
    values = {"mean": 0.5, "std": 0.5, "nodes": 1, "world_size": 1, "source": "reviews.csv", "DataIter": DataIter}
    names = modules | values | {"model": tiny_model(), "tokenizer": chats.tokenizer()} | names
    for language, code in samples(page):
        for written, here in (stage | places).items():
            code = code.replace(written, here)
        if language == "toml":
            data.write(tmp_path / "mix.toml", code)
        elif language == "sh":
            cli.spawn("bash", "-ec", code, env={"PATH": f"{RELEASE}:{os.environ['PATH']}"}).finish()
        else:
            exec(code, names)
            if "Like(" in code:
                shardfeed.Loader("masks.tar", batch_size=1, transforms=names["transforms"])
        while made:
            assert next(iter(made.pop())), code
