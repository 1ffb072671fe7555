"""Whole documents in each sequence, with nothing attending across them."""

import json

import datasets
import numpy as np
import pytest
import torch
import transformers
import trl
from support import data

import shardfeed
from tuning import chats

BEST_FIT = {"seq_len": 256, "packing": "best_fit"}
pytestmark = pytest.mark.filterwarnings("ignore:.*longer than seq_len")


@pytest.fixture
def source(tmp_path):
    rows = chats.conversations(90, longest=30)
    return data.write_all(tmp_path / "chats", {f"{at}.jsonl": data.jsonl(rows[at::3]) for at in range(3)})


@pytest.fixture
def load(make, source, chat_tokenizer):
    return lambda **options: make(**{"source": source, "tokenizer": chat_tokenizer, "task": "sft"} | options)


def documents_of(loader):
    """The ids and labels of each document, and of no padding."""
    found = []
    for batch in loader:
        for ids, labels, places in zip(batch["input_ids"], batch["labels"], batch["position_ids"], strict=True):
            starts = np.flatnonzero(places == 0)[1:]
            found += zip(*(map(tuple, np.split(row, starts)) for row in (ids, labels)), strict=True)
    return sorted(pair for pair in found if set(pair[0]) != {chats.tokenizer().pad_token_id})


@pytest.mark.parametrize("overlong", ["truncate", "split", "drop"])
def test_each_document_comes_once(load, socket, overlong):
    rows = [pair for batch in load() for pair in zip(batch["input_ids"], batch["labels"], strict=True)]
    too_long = sum(len(ids) > 128 for ids, _ in rows)
    wanted = []
    for ids, labels in rows:
        starts = {"truncate": [0], "split": range(0, len(ids), 128), "drop": [0] * (len(ids) <= 128)}[overlong]
        wanted += [(tuple(ids[at:][:128]), (-100, *labels[at:][1:128])) for at in starts]
    with pytest.warns(UserWarning, match=f"{too_long} of 90 documents are longer than seq_len=128"):
        loader = load(seq_len=128, packing="best_fit", overlong=overlong, shuffle=True, socket=socket)
    assert 0 < too_long < 90
    assert documents_of(loader) == sorted(pair for pair in wanted if set(pair[1]) != {-100})
    assert loader.columns == ["input_ids", "labels", "position_ids", "use_cache", "index"]


def test_as_few_sequences_as_trl(make, save, chat_tokenizer):
    options = {"source": save(chats.conversations(900)), "tokenizer": chat_tokenizer, "task": "sft"}
    (rows,) = make(batch_size=900, **options)
    theirs = trl.pack_dataset(datasets.Dataset.from_dict({"input_ids": rows["input_ids"]}), 512)
    assert make(seq_len=512, packing="best_fit", **options).num_samples == len(theirs)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    "options",
    [
        {"seq_len": 1024, "packing": "best_fit"},
        {"seq_len": 1024, "packing": "best_fit", "padding_free": True},
        {"padding_free": True, "pad_to_multiple_of": 64},
        {"padding": "longest"},
    ],
    ids=str,
)
def test_the_loss_is_that_of_the_examples_one_by_one(load, attention, options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(chats.tokenizer()), initializer_range=0.5, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    common = {"split": "train[:10]", "format": "torch", "index": False}
    (batch,) = load(batch_size=10, **common | options)
    with torch.no_grad():
        alone = load(batch_size=1, padding="longest", **common)
        losses, counts = zip(*((model(**each).loss, (each["labels"] != -100).sum()) for each in alone), strict=True)
        assert model(**batch).loss.item() == pytest.approx(np.average(losses, weights=counts), rel=1e-5)


def test_plain_text_keeps_its_eos_and_a_padded_tail_keeps_every_token(make, save, chat_tokenizer):
    texts = [turn["content"] for row in chats.conversations(20) for turn in row["messages"]]
    wanted = [[*ids, chats.tokenizer().eos_token_id] for ids in chats.tokenizer()(texts)["input_ids"]]
    options = {"source": save([{"text": text} for text in texts]), "tokenizer": chat_tokenizer}
    assert documents_of(make(**options | BEST_FIT)) == sorted((tuple(ids), (-100, *ids[1:])) for ids in wanted)
    (batch,) = make(seq_len=100, tail="pad", batch_size=999, **options)
    is_real = batch["attention_mask"] == 1
    assert batch["input_ids"][is_real].tolist() == batch["labels"][is_real].tolist() == np.concatenate(wanted).tolist()
    assert set(batch["labels"][~is_real]) == {-100}


def test_joined_chats_keep_their_labels(load):
    (rows,), (joined,) = load(split="train[:30]", batch_size=30), load(split="train[:30]", seq_len=50, batch_size=999)
    for name in ("input_ids", "labels"):
        assert joined[name].flatten().tolist() == np.concatenate(rows[name])[: joined[name].size].tolist()


@pytest.mark.parametrize(
    "options", [BEST_FIT | {"shuffle": True}, {"padding": "longest", "shuffle": shardfeed.ByLength(4, 5)}], ids=str
)
def test_a_resume_is_exact_at_another_world_size(load, options):
    def samples(batches):
        return [int(at) for step in zip(*batches, strict=True) for batch in step for at in batch["index"] if at >= 0]

    whole = samples([load(**options)])
    assert sorted(whole) == list(range(len(whole)))
    first = [load(rank=rank, world_size=2, batch_size=3, **options) for rank in range(2)]
    before = samples([[batch for _, batch in zip(range(3), each, strict=False)] for each in first])
    state = json.loads(json.dumps(first[0].state_dict()))
    second = [load(rank=rank, world_size=5, batch_size=1, **options) for rank in range(5)]
    for each in second:
        each.load_state_dict(state)
    assert before + samples(second) == whole
    other = load(**options | {"shuffle": True, "packing": None})
    # A distributed checkpoint loads only the keys that the Loader has.
    for given in (state, {key: state[key] for key in other.state_dict()}):
        with pytest.raises(shardfeed.UsageError, match="another stream"):
            other.load_state_dict(given)


@pytest.mark.parametrize("is_warm", [False, True])
def test_windows_take_their_counts_from_a_manifest(cli, load, make, source, chat_tokenizer, tmp_path, is_warm):
    windowed = BEST_FIT | {"shuffle": shardfeed.Windowed(shards=1)}
    if is_warm:
        with pytest.raises(shardfeed.UsageError, match="--seq-len 256 --packing best_fit"):
            load(**windowed)
    options = ["--tokenizer", chat_tokenizer, "--task", "sft", "--seq-len", 256, "--packing", "best_fit"]
    cli("prefetch", source, *options, "--count-only", "-o", "m.json")
    cli("prefetch", "m.json", "-o", "again.json")
    assert (tmp_path / "m.json").read_text() == (tmp_path / "again.json").read_text()
    loader = make(tmp_path / "m.json", cache_dir=tmp_path / "empty", cache_limit="1MB", **windowed)
    assert documents_of(loader) == documents_of(load(**BEST_FIT))
    with pytest.raises(shardfeed.UsageError, match="--seq-len 300"):
        make(tmp_path / "m.json", **windowed | {"seq_len": 300})


def test_a_mix_packs_each_source(load, source):
    mixed = load(source=shardfeed.Mix({source / "0.jsonl": 1, source / "1.jsonl": 1}), **BEST_FIT)
    assert set(documents_of(mixed)) <= set(documents_of(load(**BEST_FIT)))
    assert {int(at) for batch in mixed for at in batch["source"]} == {0, 1}
