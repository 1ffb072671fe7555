"""`Mix`: shares, passes, resume, and sources that do not go together."""

import collections
import itertools

import numpy as np
import pytest
from support import data

import shardfeed
from loader.streams import world
from shardfeed import Mix


@pytest.fixture
def corpora(tmp_path):
    """Three sources, whose `id` counts from 0, 10,000 and 20,000."""
    sizes = enumerate([300, 40, 100])
    return [data.write_all(tmp_path / f"c{at}", data.shards(2, rows // 2, start=10_000 * at)) for at, rows in sizes]


def draws(ranks, steps=None):
    passes = zip(*(itertools.islice(loader, steps) for loader in ranks), strict=True)
    pairs = (zip(batch["source"].tolist(), batch["index"].tolist(), strict=True) for step in passes for batch in step)
    return [pair for batch in pairs for pair in batch if pair[1] != -1]


def test_shares_stay_within_a_point_in_every_part_of_an_epoch(either, corpora):
    loader = either(Mix(dict(zip(corpora, [6, 3, 1], strict=True)), epoch_size=6000), shuffle=True, batch_size=300)
    assert (len(loader), loader.num_samples) == (20, 6000)
    for batch in loader:
        assert np.abs(np.bincount(batch["source"]) / 300 - [0.6, 0.3, 0.1]).max() < 0.01
        assert batch["id"].tolist() == (10_000 * batch["source"] + batch["index"]).tolist()


def test_a_source_repeats_nothing_until_it_is_used_up_across_epochs(make, corpora):
    loader = make(Mix({corpora[0]: 1, corpora[1]: 1}, epoch_size=150), shuffle=True)
    drawn = [pair for _ in range(4) for pair in draws([loader])]
    large, small = ([number for source, number in drawn if source == wanted] for wanted in (0, 1))
    assert sorted(large) == list(range(300)) != large
    assert sorted(small[:40]) == sorted(small[40:80]) == list(range(40))
    assert small[:40] != small[40:80]


def test_unshuffled_each_source_is_in_file_order_and_an_epoch_is_their_sum(make, corpora):
    drawn = draws([make(Mix({corpora[1]: 1, corpora[2]: 1}))])
    assert collections.Counter(source for source, _ in drawn) == {0: 70, 1: 70}
    assert [number for source, number in drawn if source == 0] == [*range(40), *range(30)]


@pytest.mark.parametrize("size", [2, 8])
def test_packed_text_resumes_exactly_at_another_world_size(make, corpora, tokenizer, size):
    mix = Mix({corpora[0]: 0.7, corpora[2]: 0.3}, epoch_size=203)
    options = {"shuffle": True, "tokenizer": tokenizer, "seq_len": 16}
    whole = make(mix, batch_size=8, **options)
    expected = draws([whole]) + draws([whole])
    before, after = (world(make, mix, ranks, batch_size=8 // ranks, **options) for ranks in (4, size))
    stream = draws(before, steps=9)
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert stream + draws(after) + draws(after) == expected

    alone = [next(iter(make(corpus, batch_size=1000, tokenizer=tokenizer, seq_len=16))) for corpus in mix.weights]
    for batch in whole:
        for source, number, ids in zip(batch["source"], batch["index"], batch["input_ids"], strict=True):
            assert np.array_equal(ids, alone[source]["input_ids"][number])


def test_state_holds_the_shares_and_the_order_of_the_sources(make, corpora):
    a, b, _ = corpora
    state = make(Mix({a: 3, b: 1})).state_dict()
    make(Mix({a: 0.75, b: 0.25})).load_state_dict(state)
    with pytest.raises(shardfeed.UsageError, match=r"weights is \[0.75, 0.25\] in the state and \[0.5, 0.5\] here"):
        make(Mix({a: 1, b: 1})).load_state_dict(state)
    with pytest.raises(shardfeed.UsageError, match="fingerprint"):
        make(Mix({b: 3, a: 1})).load_state_dict(state)


def test_schemas_must_match_in_the_columns_that_are_read(make, corpora, tmp_path):
    other = data.write(tmp_path / "other.jsonl", data.jsonl([{"text": "x", "id": "seven"}]))
    with pytest.raises(shardfeed.UsageError, match=r"c0` has `id` as int64, and .*other.jsonl` has `id` as string"):
        make(Mix({corpora[0]: 1, other: 1}))
    batch = next(iter(make(Mix({corpora[0]: 1, other: 1}), columns="text", format="arrow")))
    assert batch["text"].to_pylist().count("x") == 2


def test_tokenizers_must_match(cli, make, corpora, tokenizer, tmp_path):
    for at in (0, 1):
        cli("prefetch", corpora[at], "--tokenizer", tokenizer, "--eos-id", at, "-o", f"{at}.json")
    with pytest.raises(shardfeed.UsageError, match=r"with EOS 0, and .* with EOS 1"):
        make(Mix({tmp_path / "0.json": 1, tmp_path / "1.json": 1}), seq_len=8)


def test_an_empty_source_is_named(make, corpora, tmp_path):
    with pytest.raises(shardfeed.UsageError, match=r"empty\.jsonl.*must have samples"):
        make(Mix({corpora[0]: 1, data.write(tmp_path / "empty.jsonl", ""): 1}))


@pytest.mark.parametrize("weights", [{}, ["a"], {"a": 0}, {"a": -1}, {"a": float("nan")}, {"a": "1"}, {"a": True}])
def test_weights_that_make_no_sense_are_refused(weights):
    with pytest.raises(shardfeed.UsageError, match="Mix"):
        Mix(weights)
