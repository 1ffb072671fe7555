"""A source that is tokenised already packs, pads and mixes like text, and its ids stay as they are."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from daemon.conftest import Daemon
from gpu.fake_device import FakeDevice
from support import data
from support.cache import tables
from support.data import jsonl, write

import shardfeed
from shardfeed import _devices
from token_files.corpus import EOS, WIDE, documents
from token_files.reading import batches, files, joined, rows
from token_files.test_damage import refused

# They have no EOS, and some are empty.
BARE = [doc[:-1] for doc in documents()]
IDS = {"token_column": "ids"}


def ids_file(path, docs):
    return write(path, jsonl({"n": number, "ids": doc} for number, doc in enumerate(docs)))


@pytest.fixture
def source(tmp_path):
    return ids_file(tmp_path / "ids.jsonl", BARE)


@pytest.fixture
def texts(tmp_path):
    return data.write_all(tmp_path / "texts", data.shards(2))


@pytest.mark.parametrize("kind", [pa.list_(pa.int64()), pa.large_list(pa.uint16()), pa.list_(pa.int8())])
def test_ids_are_served_as_they_are_stored(tmp_path, source, words, kind):
    pq.write_table(pa.table({"ids": pa.array(BARE, kind)}), tmp_path / "ids.parquet", row_group_size=70)
    for each in (source, tmp_path / "ids.parquet"):
        assert rows(each, **IDS) == BARE
        assert rows(each, tokenizer=words, eos_id=EOS, **IDS) == BARE
        assert joined(rows(each, seq_len=10, **IDS)) == joined(BARE)[: len(joined(BARE)) // 10 * 10]


@pytest.mark.parametrize(
    "options",
    [
        {"seq_len": 16, "position_ids": True},
        {"seq_len": 50, "tail": "pad"},
        {"seq_len": 64, "packing": "best_fit", "shuffle": True},
        {"seq_len": 8, "packing": "best_fit", "overlong": "split", "padding_free": True},
        {"padding": "longest", "pad_to_multiple_of": 8},
        {"padding": "max_length", "max_length": 5, "padding_side": "left"},
    ],
)
def test_batches_equal_those_of_the_text_that_the_ids_came_from(tmp_path, words, options):
    text = write(tmp_path / "text.jsonl", jsonl(data.documents(90)))
    docs = [doc + [EOS] * ("seq_len" in options) for doc in rows(text, tokenizer=words)]
    expected = batches(text, tokenizer=words, **options)
    found = batches(ids_file(tmp_path / "ids.jsonl", docs), pad_id=EOS, **IDS, **options)
    np.testing.assert_equal(found, expected)


def test_empty_documents_take_no_place_in_a_sequence(source):
    (batch,) = batches(source, seq_len=1500, packing="best_fit", eos_id=0, **IDS)
    assert sorted(batch["input_ids"][batch["input_ids"] > 0]) == sorted(joined(BARE))
    starts = joined(rows(source, "position_ids", seq_len=len(joined(BARE)), position_ids=True, **IDS))
    assert starts == joined(range(len(doc)) for doc in BARE)


def test_padding_needs_an_id_and_a_task_needs_text(source):
    refused(source, "pad_id", padding="longest", **IDS)
    refused(source, "task is for text", task="sft", **IDS)


def test_rows_are_chosen_and_other_columns_kept(tmp_path, source):
    (batch,) = batches(source, where="n < 5", columns=["input_ids", "n"], **IDS)
    assert (batch["n"].tolist(), [list(row) for row in batch["input_ids"]]) == ([0, 1, 2, 3, 4], BARE[:5])
    nested = write(tmp_path / "nested.jsonl", jsonl({"a": {"ids": doc}} for doc in BARE))
    assert rows(nested, token_column="a.ids") == BARE
    assert (
        len(rows(source, holdout={"test": 0.5}, **IDS) + rows(source, holdout={"test": 0.5}, split="test", **IDS))
        == 300
    )


@pytest.mark.parametrize("bad", [[-1], [2**32], [None], None])
def test_a_row_that_holds_no_ids_is_named_or_skipped(tmp_path, bad):
    source = ids_file(tmp_path / "a.jsonl", [[2], bad, [2**32 - 1]])
    refused(source, "`a.jsonl` line 2", **IDS)
    assert rows(source, on_bad_row="skip", **IDS) == [[2], [2**32 - 1]]


@pytest.mark.parametrize(("docs", "cause"), [([[1.5]], "list<float64>"), (["text"], "string"), ([[1], "a"], "string")])
def test_a_column_of_another_type_is_refused(tmp_path, docs, cause):
    refused(ids_file(tmp_path / "a.jsonl", docs), "a.jsonl", "`ids`", cause, **IDS)


def test_a_missing_column_is_refused_with_those_that_are_there(tmp_path):
    pq.write_table(pa.table({"tokens": [[1]]}), tmp_path / "a.parquet")
    refused(tmp_path / "a.parquet", "no column `ids`", "it has: tokens", **IDS)


def test_the_column_is_pinned_by_a_manifest_and_by_a_daemon(cli, source, tmp_path):
    manifest = cli.prefetch(env={"SHARDFEED_SOURCE": source, "SHARDFEED_TOKEN_COLUMN": "ids"})
    assert (manifest["version"], manifest["token_column"]) == (2, "ids")
    assert (files(manifest)[0]["tokens"], files(manifest)[0]["largest_id"]) == (len(joined(BARE)), max(joined(BARE)))
    pinned = write(tmp_path / "pinned.json", json.dumps(manifest))
    socket = Daemon(cli, tmp_path / "socket", source, "--token-column", "ids").socket
    for named, options in [(pinned, {"offline": True}), (None, {"socket": socket})]:
        assert rows(named, **options) == rows(named, **options, **IDS) == BARE
        refused(named, 'token_column is "n" here', token_column="n", **options)


def test_a_tokenizer_voids_no_count_and_no_state(cli, origin, words, tmp_path, cache_dir):
    from tokenizers import Tokenizer

    url = origin.put("a.bin", np.array(joined(documents()), np.uint16).tobytes())
    cli("prefetch", url, "--token-dtype", "uint16", "--shard-size", 4096, "-o", "pinned.json")
    origin.clear_log()
    built = tables(cache_dir)
    options = {"seq_len": 8, "batch_size": 4, "shuffle": shardfeed.Windowed(1), "format": "numpy"}
    live = {"tokenizer": Tokenizer.from_file(str(words / "tokenizer.json")), "eos_id": EOS}
    states = []
    for given in ({}, {"tokenizer": words}, live):
        with shardfeed.Loader(tmp_path / "pinned.json", **options, **given) as loader:
            next(iter(loader))
            states.append(loader.state_dict())
    assert states[0] == states[1] == states[2]
    shardfeed.Loader(
        tmp_path / "pinned.json", tokenizer=words, offline=True, cache_dir=tmp_path / "cold", **options
    ).close()
    assert not origin.requests()
    assert tables(cache_dir) == built
    refused(tmp_path / "pinned.json", "eos_id is 1 here", eos_id=EOS)


def test_an_id_past_the_vocabulary_names_its_file(cli, written, words, texts, tmp_path):
    wide = written / "megatron-wide"
    parts = ("`corpus.bin` holds the id", "past the vocabulary")
    refused(wide, *parts, tokenizer=words)
    manifest = cli.prefetch(wide)
    pinned = write(tmp_path / "wide.json", json.dumps(manifest))
    refused(pinned, *parts, tokenizer=words, cache_dir=tmp_path / "cold")
    cli("prefetch", texts, "--tokenizer", words, "-o", "texts.json")
    refused(shardfeed.Mix({pinned: 1, tmp_path / "texts.json": 1}), *parts, seq_len=8)
    # Only its table can tell now.
    del files(manifest)[0]["largest_id"]
    write(pinned, json.dumps(manifest))
    refused(shardfeed.Mix({pinned: 1, tmp_path / "texts.json": 1}), *parts, seq_len=8)


def test_the_last_id_of_the_vocabulary_is_within_it(tmp_path, words):
    last = len(data.WORDS) + 1
    assert rows(ids_file(tmp_path / "a.jsonl", [[last]]), tokenizer=words, **IDS) == [[last]]
    refused(ids_file(tmp_path / "b.jsonl", [[last + 1]]), "past the vocabulary", tokenizer=words, **IDS)


def assert_mixes(sources, each_options, **options):
    """Each sample of the Mix is the one that its source gives alone."""
    alone = [rows(source, **own, **options) for source, own in zip(sources, each_options, strict=True)]
    seen = set()
    for batch in batches(shardfeed.Mix(dict.fromkeys(sources, 1)), index=True, **each_options[0], **options):
        for source, index, ids in zip(batch["source"], batch["index"], batch["input_ids"], strict=True):
            assert list(ids) == alone[source][index]
            seen.add(source)
    assert len(seen) == len(sources)


@pytest.mark.parametrize("options", [{}, {"seq_len": 32}, {"seq_len": 32, "packing": "best_fit", "pad_id": 0}])
def test_text_and_ids_of_either_width_mix(written, texts, words, options):
    assert_mixes([written / "megatron", texts], [{"tokenizer": words}] * 2, **options)
    assert_mixes([written / "datatrove", written / "megatron-wide"], [{}] * 2, **options)


def test_ids_do_not_mix_with_text_that_has_no_tokenizer_or_another(cli, written, texts, words, tmp_path):
    refused(shardfeed.Mix({written / "megatron": 1, texts: 1}), "ids of its own", "no tokenizer")
    other = data.write_all(tmp_path / "other", data.tokenizer_files())
    write(other / "tokenizer.json", (other / "tokenizer.json").read_text().replace("<unk>", "<unknown>"))
    cli("prefetch", written / "megatron", "--tokenizer", other, "-o", "ids.json")
    cli("prefetch", texts, "--tokenizer", words, "-o", "texts.json")
    refused(shardfeed.Mix({tmp_path / "ids.json": 1, tmp_path / "texts.json": 1}), "must match")


def test_shards_of_one_source_may_differ_in_width(tmp_path):
    docs = [documents(40), documents(40, top=WIDE), documents(40, seed=1)]
    for number, each in enumerate(docs):
        ids_file(tmp_path / f"data/{number}.jsonl", each)
    assert rows(tmp_path / "data", **IDS) == joined(docs)
    assert joined(rows(tmp_path / "data", seq_len=1, batch_size=1000, **IDS)) == joined(joined(docs))


def test_ids_of_either_width_reach_a_device(written, monkeypatch):
    fake = FakeDevice()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(_devices, "open_device", lambda _: fake)
    mix = shardfeed.Mix({written / "megatron": 1, written / "megatron-wide": 1})
    options = {"seq_len": 32, "batch_size": 16}
    with shardfeed.Loader(mix, **options) as host, shardfeed.Loader(mix, device="cuda", **options) as loader:
        found = list(loader)
        fake.run_users_stream()
        torch.testing.assert_close(found, list(host), rtol=0, atol=0)


def test_a_dataset_gives_documents_by_number(written):
    dataset = shardfeed.Dataset(written / "megatron", shard_size=3000)
    assert (len(dataset), list(dataset[200]["input_ids"])) == (300, documents()[200])
