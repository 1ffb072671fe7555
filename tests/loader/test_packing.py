"""Token ids, ragged and packed, beside a plain Python packer."""

import json
import random

import numpy as np
import pytest
from support import data

import shardfeed
from loader.streams import indices

EOS = 1
IDS = {"</s>": EOS} | {word: number + 2 for number, word in enumerate(data.WORDS)}


def corpus(folder, documents_in_shards, longest=12):
    """Writes shards, with empty documents and EOS in the text, and returns each one's documents as ids."""
    rng = random.Random(0)
    shards = [[rng.choices(list(IDS), k=rng.randrange(longest)) for _ in range(size)] for size in documents_in_shards]
    for at, shard in enumerate(shards):
        data.write(folder / f"{at}.jsonl", data.jsonl({"text": " ".join(words)} for words in shard))
    return [[[IDS[word] for word in words] for words in shard] for shard in shards]


def pack(shards, seq_len):
    ids, positions = [], []
    for shard in shards:
        documents = [document if document[-1:] == [EOS] else [*document, EOS] for document in shard]
        tokens = [(token, place) for document in documents for place, token in enumerate(document)]
        for start in range(0, len(tokens) - seq_len + 1, seq_len):
            ids.append([token for token, _ in tokens[start : start + seq_len]])
            positions.append([min(place, at) for at, (_, place) in enumerate(tokens[start : start + seq_len])])
    return np.array(ids), np.array(positions)


@pytest.mark.filterwarnings("ignore:packing leaves out")
@pytest.mark.parametrize(
    ("sizes", "longest", "seq_len"), [((60, 1, 0, 45), 12, 16), ((9,), 40, 1), ((2500,), 900, 2048)]
)
def test_packed_ids_and_positions_equal_a_plain_packers(either, tokenizer, tmp_path, sizes, longest, seq_len):
    ids, positions = pack(corpus(tmp_path / "text", sizes, longest), seq_len)
    for shuffle in (False, True):
        batches = list(
            either(tmp_path / "text", tokenizer=tokenizer, seq_len=seq_len, shuffle=shuffle, position_ids=True)
        )
        order = indices(batches)
        assert sorted(order) == list(range(len(ids)))
        for name, expected in {"input_ids": ids, "position_ids": positions}.items():
            found = np.concatenate([batch[name] for batch in batches])
            np.testing.assert_array_equal(found, expected[order], name, strict=True)


def test_position_ids_can_be_named_as_a_column_and_come_as_arrow(make, tokenizer, tmp_path):
    ids, positions = pack(corpus(tmp_path / "text", [300]), 8)
    options = {"columns": ["input_ids", "position_ids"], "format": "arrow", "index": False}
    batch = next(iter(make(tmp_path / "text", tokenizer=tokenizer, seq_len=8, **options)))
    assert batch.to_pydict() == {"input_ids": ids[:4].tolist(), "position_ids": positions[:4].tolist()}


def test_without_seq_len_ids_are_ragged_and_have_no_added_eos(either, tokenizer, tmp_path):
    documents = [document for shard in corpus(tmp_path / "text", [40, 30]) for document in shard]
    for batch in either(tmp_path / "text", tokenizer=tokenizer, shuffle=True):
        assert batch["input_ids"] == [documents[row] for row in batch["index"]]


def test_losing_over_one_percent_to_short_tails_warns(make, tokenizer, numbered):
    with pytest.warns(UserWarning, match=r"leaves out 25\.0% of the tokens"):
        make(numbered(10, 10), tokenizer=tokenizer, seq_len=30)


def test_shards_that_are_all_shorter_than_seq_len_are_refused(make, tokenizer, numbered):
    with pytest.raises(shardfeed.UsageError, match="no shard has 41 tokens"):
        make(numbered(10, 10), tokenizer=tokenizer, seq_len=41)


def test_packing_needs_an_eos(make, tokenizer, numbered):
    (tokenizer / "tokenizer_config.json").unlink()
    with pytest.raises(shardfeed.UsageError, match=r"eos.id"):
        make(numbered(4), tokenizer=tokenizer, seq_len=4)
    batch = next(iter(make(numbered(4), tokenizer=tokenizer, seq_len=4, eos_id=0)))
    assert batch["input_ids"][:, -1].tolist() == [0] * 4


def test_a_live_tokenizer_gives_the_same_ids_whatever_its_last_call_set(either, tokenizer, numbered):
    from transformers import AutoTokenizer

    live, source = AutoTokenizer.from_pretrained(tokenizer), numbered(8)
    fresh = either(source, tokenizer=live, seq_len=4)
    live("the of shard", truncation=True, max_length=2)
    used = either(source, tokenizer=live, seq_len=4)
    assert used.fingerprint == fresh.fingerprint
    np.testing.assert_equal(list(used), list(either(source, tokenizer=tokenizer, seq_len=4)))


def test_a_manifest_brings_its_tokenizer(cli, make, tokenizer, numbered, tmp_path):
    manifest = cli.prefetch(numbered(8), "--tokenizer", tokenizer)
    loader = make(data.write(tmp_path / "manifest.json", json.dumps(manifest)), seq_len=4)
    np.testing.assert_equal(list(loader), list(make(numbered(8), tokenizer=tokenizer, seq_len=4)))
