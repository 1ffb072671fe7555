"""Sources with options of their own, phases, limits, and mixtures in windows."""

import json
import pickle
from collections import Counter
from pathlib import Path

import pytest
from loader.test_windows import stays_under
from support import MIB, data

import shardfeed
from pretraining.corpus import fetched, ranks, rows, source_of
from shardfeed import Mix, Source, Windowed


def shares(ids):
    return Counter(map(source_of, ids))


def test_a_sources_own_options_win_and_none_takes_one_away(either, local):
    web, code = local("web", 20), local("code", 20)
    mix = Mix({Source(web, where="score = 4"): 1, Source(code, "train[:10]", where=None): 1, web: 1}, epoch_size=60)
    batch = next(iter(either(mix, where="score < 2", batch_size=60)))
    found = [{row for row, at in zip(batch["id"], batch["source"], strict=True) if at == it} for it in range(3)]
    assert found[0] == {f"web/0/{at}" for at in range(4, 20, 5)}
    assert found[1] == {f"code/0/{at}" for at in range(10)}
    assert found[2] == {f"web/0/{at}" for at in range(20) if at % 5 < 2}


def test_sources_have_their_own_splits_text_columns_and_live_tokenizers(either, tmp_path, tokenizer):
    from tokenizers import Tokenizer

    folder = data.write_all(
        tmp_path / "both", {"train.jsonl": data.jsonl([{"text": "the"}]), "test.jsonl": data.jsonl([{"body": "of"}])}
    )
    live = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    mix = Mix({Source(folder, tokenizer=live, eos_id=1): 1, Source(folder, "test", text_column="body"): 1})
    batch = next(iter(either(mix, tokenizer=live, eos_id=1, seq_len=2)))
    assert batch["input_ids"].tolist() == [[2, 1], [3, 1]]
    assert len(shardfeed.Dataset(Source(folder, "test"))) == 1


def test_a_source_is_a_value():
    assert len({Source("a", where="x > 1", columns=["x"]), Source(Path("a"), columns=["x"], where="x > 1")}) == 1
    assert Source("a") != Source("a", "test") != Source("a", where=None)
    assert "hunter2" not in repr(Source("https://me:hunter2@host/a", mirror="https://me:hunter2@host"))
    with pytest.raises(shardfeed.UsageError, match="give it to the Loader"):
        Source("a", cache_limit="1GB")
    with pytest.raises(shardfeed.UsageError, match="did you mean `where`"):
        Source("a", wher="x")


def test_weights_change_at_their_sample_across_epochs_and_sources_go_on_where_they_were(make, local):
    a, b, c = local("a", 500), local("b", 500), local("c", 500)
    mix = Mix({a: 3, b: 1}, epoch_size=70)
    later = mix.then({Path(b): 1, c: 1}, at=200).then({a: 1}, at=300)
    assert (mix.sources, later.sources) == ([a, b], [a, b, c])
    loader = make(later, batch_size=10)
    ids = rows([loader], 40)
    assert ids[:200] == rows([make(mix, batch_size=10)], 20)
    assert shares(ids[200:300]) == {"b": 50, "c": 50}
    assert ids[300:] == [f"a/0/{at}" for at in range(150, 250)]
    assert (loader.position, loader.num_samples) == (400, 70)
    assert [(it["samples"], it["passes"]) for it in loader.stats()["sources"]] == [(250, 0.5), (100, 0.2), (50, 0.1)]


def test_at_tokens_counts_in_sequences_and_stats_count_tokens(make, local, tokenizer):
    a, b = local("a", 200), local("b", 200)
    mix = Mix({a: 1}).then({b: 1}, at_tokens=1e2)
    loader = make(mix, tokenizer=tokenizer, seq_len=16, batch_size=10)
    assert rows([loader], 1, "source") == [0] * 7 + [1] * 3
    assert [(it["source"], it["name"], it["tokens"]) for it in loader.stats()["sources"]] == [(0, a, 112), (1, b, 48)]
    ragged = make(Mix({a: 1}), tokenizer=tokenizer)
    tokens = sum(map(len, rows([ragged], 3, "input_ids")))
    assert ragged.stats()["sources"][0]["tokens"] == tokens
    with pytest.raises(shardfeed.UsageError, match="need seq_len"):
        make(mix)


@pytest.mark.parametrize("shuffle", [True, Windowed(1, 2)])
def test_max_passes_ends_the_stream(make, local, shuffle):
    a, b = local("a", 4, 3), local("b", 20, 9)
    loaders = ranks(make, Mix({a: 5, b: 1}, max_passes={a: 3, b: 2}), 2, 8, shuffle=shuffle)
    assert len(loaders[0]) == 5
    counts = Counter(rows(loaders))
    assert {(source_of(row), count) for row, count in counts.items()} == {("a", 3), ("b", 2)} and len(counts) == 36
    assert (len(loaders[0]), list(loaders[0]), loaders[0].position) == (0, [], 79)
    again = make(Mix({a: 5, b: 1}, max_passes={a: 3, b: 2}), shuffle=shuffle)
    again.load_state_dict(loaders[0].state_dict())
    assert (len(again), list(again)) == (0, [])


def test_a_phase_that_the_stream_never_reaches_is_warned_of(make, local):
    with pytest.warns(UserWarning, match="ends the stream at sample 5, so the phase at 50 never begins"):
        make(Mix({local("a", 5): 1}, max_passes=1).then({local("b", 5): 1}, at=50))


def test_a_state_loads_into_any_mix_that_agrees_up_to_its_position(make, local):
    a, b, c, d = (local(name, 10) for name in "abcd")
    plain = Mix({a: 1, b: 1})
    loader = make(plain.then({a: 1, c: 1}, at=8))
    states = [loader.state_dict() for _ in range(2) for _ in loader]
    early, late = states[1], states[3]
    assert (early["version"], late["version"]) == (1, 2) and early.keys() == late.keys()
    for mix in [plain, plain.then({d: 1}, at=8), Mix({a: 1, b: 1}, max_passes=1)]:
        make(mix).load_state_dict(early)
    make(plain.then({a: 2, c: 2}, at=8).then({d: 1}, at=16)).load_state_dict(late)
    others = [plain, plain.then({a: 1, d: 1}, at=8), plain.then({a: 1, c: 1}, at=9), plain.then({a: 1, c: 1}, 8, 4)]
    for mix, state in [(plain.then({a: 1}, at=7), early), *((mix, late) for mix in others)]:
        with pytest.raises(shardfeed.UsageError, match=r"agree with the saved one up to its sample (8|16)"):
            make(mix).load_state_dict(state)
    with pytest.raises(shardfeed.UsageError, match="source 0 is used up"):
        make(Mix({a: 1, b: 1}, max_passes={a: 1}).then({a: 1, c: 1}, at=8)).load_state_dict(states[7])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda a: Mix({a: 1}).then({a: 1}), "one of at and at_tokens"),
        (lambda a: Mix({a: 1}).then({a: 1}, at=5, at_tokens=5), "one of at and at_tokens"),
        (lambda a: Mix({a: 1}).then({a: 1}, at=0.5), "whole number"),
        (lambda a: Mix({a: 1}).then({a: 0}, at=5), "at least one weight"),
        (lambda a: Mix({a: 1}).then({a: 1}, at=5).then({a: 1}, at=4), "before the last one"),
        (lambda a: Mix({a: 1}, max_passes=0), "at least 1"),
        (lambda a: Mix({a: 1}, max_passes={"other": 1}), "in no phase"),
    ],
)
def test_bad_mixes(make, local, build, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        make(build(local("a", 3)))


def test_by_length_refuses_weights_that_change(make, local, tokenizer):
    with pytest.raises(shardfeed.UsageError, match="constant weights"):
        make(Mix({local("a", 3): 1}, max_passes=2), tokenizer=tokenizer, shuffle=shardfeed.ByLength())


def test_windowed_sources_share_one_limit_and_each_shard_is_fetched_once(cli, make, origin, remote, tmp_path):
    sizes = {"a": [40] * 30, "b": [10] * 30, "c": [10] * 30}
    for name, each in sizes.items():
        cli("prefetch", remote(name, *each, words=1000), "--count-only", "--cache-dir", "other", "-o", f"{name}.json")
    limit = sum(path.stat().st_size for path in origin.root.glob("*/*")) // 4
    assert limit > 2 * MIB
    origin.clear_log()
    mix = Mix({tmp_path / f"{name}.json": sum(each) for name, each in sizes.items()}, max_passes=1)
    with stays_under(limit, tmp_path / "cache"):
        loader = make(mix, shuffle=Windowed(2), cache_limit=limit, cache_dir=tmp_path / "cache")
        ids = rows([loader])
    assert len(ids) == len(set(ids)) == 1800
    assert Counter(fetched(origin)).most_common(1)[0][1] == 1
    assert len(json.dumps(loader.state_dict())) < 500
    with pytest.raises(shardfeed.NoSpaceError, match="the 12 tables"):
        rows([make(mix, shuffle=Windowed(2), cache_limit=limit // 3, cache_dir=tmp_path / "small")], 1)


def test_a_mix_pickles_and_a_source_leaves_packing_to_the_loader():
    mix = shardfeed.Mix({shardfeed.Source("a", where="id > 1"): 1}).then({"b": 1}, at=9)
    copied = pickle.loads(pickle.dumps(mix))
    assert (copied.weights, copied.sources, copied._plan()) == (mix.weights, mix.sources, mix._plan())
    for option in ({"seq_len": 8}, {"batch_size": 8}):
        with pytest.raises(shardfeed.UsageError, match="give it to the Loader"):
            shardfeed.Source("a", **option)
