"""Padded and flattened batches are those of transformers' collators."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from support import REPO, data

import shardfeed

PARAGRAPHS = [" ".join(each.split()) for each in (REPO / "LICENSE").read_text().split("\n\n")]
TEXTS = [*PARAGRAPHS, "", "Grüße, 世界 🙂", "a", "42"]
ROWS = [{"text": text, "other": TEXTS[(at * 7) % len(TEXTS)], "label": at % 3} for at, text in enumerate(TEXTS)]
NAMES = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small", "openai-community/gpt2"]


def plain(batch):
    return {name: getattr(value, "tolist", lambda value=value: value)() for name, value in batch.items()}


def reference(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


@pytest.mark.parametrize("name", NAMES)
def test_padding_truncation_and_pairs(make, save, real_tokenizer, name):
    folder, source = real_tokenizer(name), save(ROWS)
    tokenizer = reference(folder)
    for columns, options in [
        (["text"], {"padding": "longest"}),
        (["text"], {"padding": "max_length", "max_length": 24, "padding_side": "left"}),
        (["text", "other"], {"padding": "longest", "pad_to_multiple_of": 8}),
        (["text", "other"], {"padding": "longest", "max_length": 61}),
        (["text", "other"], {"padding": "max_length", "max_length": 12}),
    ]:
        loader = make(source, tokenizer=folder, text_column=columns, columns=["label"], index=False, **options)
        for at, batch in enumerate(loader):
            rows = ROWS[4 * at :][:4]
            texts = [[row[column] for row in rows] for column in columns]
            wanted = tokenizer(*texts, truncation="max_length" in options, **options)
            assert plain(batch) == {**wanted, "labels": [row["label"] for row in rows]}, (options, at)
            assert {column.dtype.name for column in batch.values()} == {"int64"}


def test_the_sides_are_the_tokenizers(either, save, real_tokenizer, tmp_path):
    folder = shutil.copytree(real_tokenizer(NAMES[0]), tmp_path / "left")
    (folder / "tokenizer_config.json").write_text(json.dumps({"padding_side": "left", "truncation_side": "left"}))
    tokenizer = reference(folder)
    wanted = dict(tokenizer(TEXTS, padding="longest", truncation=True, max_length=20))
    for given in (folder, tokenizer):
        loader = either(save(ROWS), tokenizer=given, max_length=20, padding="longest", batch_size=99, index=False)
        assert plain(next(iter(loader))) == wanted


def test_a_pipeline_of_the_stable_library_frames_pairs_too(make, save, real_tokenizer, tmp_path):
    pipeline = json.loads((real_tokenizer(NAMES[0]) / "tokenizer.json").read_text())
    pipeline["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}
    path = data.write(tmp_path / "odd/tokenizer.json", json.dumps(pipeline).encode())
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(path))
    wanted = tokenizer(TEXTS, [row["other"] for row in ROWS], truncation=True, max_length=15)["input_ids"]
    loader = make(save(ROWS), tokenizer=path, text_column=["text", "other"], max_length=15, batch_size=99)
    assert next(iter(loader))["input_ids"] == wanted


def test_labels_come_as_a_model_takes_them(make, tmp_path, chat_tokenizer):
    path = data.write(tmp_path / "scores.csv", b"text,other,label\na,1.50,0.5\nb,2,2\n")
    options = {"tokenizer": chat_tokenizer, "text_column": ["text", "other"], "padding": "longest", "index": False}
    for format in ("numpy", "torch", "jax"):
        (batch,) = make(path, columns=["label", "attention_mask"], format=format, **options)
        assert (str(batch["labels"].dtype)[-7:], batch["labels"].tolist()) == ("float32", [0.5, 2])
    (table,) = make(path, columns=["label"], format="arrow", **options)
    assert table.to_pydict() == plain(batch)


def test_a_row_without_its_second_text_is_named(make, save, chat_tokenizer):
    source, options = (
        save([ROWS[0], {"text": "alone"}]),
        {"tokenizer": chat_tokenizer, "text_column": ["text", "other"]},
    )
    with pytest.raises(shardfeed.UnreadableError, match="line 2: the row has no string `other`"):
        make(source, **options)
    assert make(source, on_bad_row="skip", **options).num_samples == 1


def test_padding_free(either, save, chat_tokenizer):
    tokenizer = reference(chat_tokenizer)
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    loader = either(save(ROWS), tokenizer=chat_tokenizer, padding_free=True, format="torch", index=False, batch_size=5)
    for at, batch in enumerate(loader):
        wanted = collate([{"input_ids": ids} for ids in tokenizer(TEXTS[5 * at :][:5])["input_ids"]])
        assert batch.pop("use_cache") is False
        torch.testing.assert_close(batch, wanted, rtol=0, atol=0)


def test_a_dataset_pads_to_max_length(save, chat_tokenizer):
    options = {"tokenizer": chat_tokenizer, "max_length": 8, "padding": "max_length", "columns": ["label"]}
    dataset = shardfeed.Dataset(save(ROWS), **options)
    wanted = reference(chat_tokenizer)(TEXTS[-2], padding="max_length", max_length=8)
    assert plain(dataset[-2]) == dataset.to_datasets()[-2] == {**wanted, "labels": ROWS[-2]["label"]}


@pytest.mark.parametrize("more", [{}, {"split": "train[7:]"}, {"indices": [*range(500), *range(100)]}])
def test_by_length_pads_less_and_gives_each_sample_once(make, save, chat_tokenizer, more):
    lengths = np.random.default_rng(0).integers(1, 200, 1003)
    source = save([{"text": " the" * length} for length in lengths])
    options = {"tokenizer": chat_tokenizer, "padding": "longest", "batch_size": 8, **more}
    shuffled = list(make(source, shuffle=True, **options))
    loader = make(source, shuffle=shardfeed.ByLength(size=8, pool=25), **options)
    epochs = [list(loader), list(loader)]
    real = [
        sum(b["attention_mask"].sum() for b in e) / sum(b["input_ids"].size for b in e) for e in [shuffled, *epochs]
    ]
    assert real[0] < 0.65 < 0.9 < min(real[1:])
    orders = [np.concatenate([batch["index"] for batch in epoch]).tolist() for epoch in [shuffled, *epochs]]
    assert sorted(orders[0]) == sorted(orders[1]) == sorted(orders[2])
    assert orders[1] != orders[2]
    widths = [batch["input_ids"].shape[1] for batch in epochs[0][:25]]
    assert widths != sorted(widths, reverse=True)
