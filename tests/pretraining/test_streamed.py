"""`Streamed`: it starts at once, fetches each shard once a pass, and resumes exactly."""

import json
import warnings
from collections import Counter

import pytest
from loader.test_windows import stays_under
from support import data, wait_until

import shardfeed
from pretraining.corpus import fetched, files, ranks, rows, shard_of, source_of, steps
from shardfeed import Mix, Source, Streamed

RECOUNTS = "reads the earlier shards again"


def test_the_first_batch_needs_only_the_first_window_and_one_more_is_read_ahead(either, origin, remote):
    loader = either(remote("web", *[20] * 200), shuffle=Streamed(3, 2), rank=1, world_size=2)
    assert not origin.requests()
    assert loader.columns == ["id", "text", "score", "index"]
    window = set(fetched(origin))
    assert len(window) == 3
    origin.hold()
    batch = next(iter(loader))
    assert set(map(shard_of, batch["id"])) <= window and batch["index"].tolist() == [-1] * 4
    origin.wait_held(3)
    origin.release()
    rows([loader], 10)
    assert len(fetched(origin)) == 6


def test_shards_of_any_size_cost_no_rank_a_step_and_come_once_a_pass(make, origin, remote, tmp_path):
    sizes = [0, 300, 1, 0, 0, 7, 50, 2, 0, 120, 3, 3]
    source = remote("web", *sizes)
    loaders = [
        make(source, shuffle=Streamed(2, 3), rank=rank, world_size=3, cache_dir=tmp_path / f"node-{rank}")
        for rank in range(3)
    ]
    taken = steps(loaders, 600)
    assert {len(step) for step in taken} == {12}
    assert len({row for step in taken for row in step}) == sum(sizes)
    assert all(fetched(origin).count(f"web/{at}") <= 3 for at, size in enumerate(sizes) if size)


def test_under_a_limit_each_byte_is_fetched_once_a_pass(make, origin, remote, tmp_path):
    source = remote("web", *[30] * 60, words=800)
    limit = sum(path.stat().st_size for path in origin.root.glob("*/*")) // 5
    with stays_under(limit, tmp_path / "cache"):
        loader = make(source, shuffle=Streamed(2), batch_size=10, cache_limit=limit, cache_dir=tmp_path / "cache")
        passes = [rows([loader], 180) for _ in range(2)]
    assert len(set(passes[0])) == len(set(passes[1])) == 1800 and passes[0] != passes[1]
    assert len(set(fetched(origin)[:58])) == 58 and len(fetched(origin)) <= 2 * 60 + 4
    assert loader.stats()["sources"][0]["passes"] == 2


def test_there_are_no_epochs_and_no_length(make, local):
    source = local("web", 5, 6)
    loader = make(source, shuffle=Streamed())
    whole = rows([make(source, shuffle=Streamed())], 9)
    first = rows([loader], 4)
    loader.set_epoch(3)
    assert (first + rows([loader], 5), loader.epoch, loader.position) == (whole, 0, 36)
    loader.seek(2)
    assert rows([loader], 2) == whole[8:16]
    with pytest.raises(TypeError, match="no length"):
        len(loader)


@pytest.mark.parametrize("packing", [{}, {"tail": "pad"}, {"packing": "best_fit"}])
def test_a_state_resumes_on_cold_caches_and_with_hints_fetches_no_finished_shard(
    make, origin, remote, tmp_path, tokenizer, packing
):
    mix = Mix({remote("web", *[30] * 60): 3, remote("code", *[30] * 60): 1})
    options = {"shuffle": Streamed(2, 4), "tokenizer": tokenizer, "seq_len": 20, **packing}
    first = ranks(make, mix, 4, 8, **options)
    steps(first, 80, "input_ids")
    state, lanes = json.loads(json.dumps([first[0].state_dict(), [loader.lane_state() for loader in first]]))
    later = {
        (row["source"], doc["file"])
        for step in range(80, 130)
        for row in first[0].trace(step)
        for doc in row["documents"]
    }
    earlier = {
        (row["source"], doc["file"]) for step in range(80) for row in first[0].trace(step) for doc in row["documents"]
    }
    finished = {f"{['web', 'code'][source]}/{int(name[:3])}" for source, name in earlier - later}
    expected = steps(first, 30, "input_ids")
    for loader in first:
        loader.close()

    for name, hints in [("hinted", lanes), ("blind", None)]:
        origin.clear_log()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            resumed = ranks(make, mix, 2, 8, cache_dir=tmp_path / name, **options)
            for loader in resumed:
                loader.load_state_dict(state, lanes=hints)
            assert steps(resumed, 30, "input_ids") == expected
        assert any(RECOUNTS in str(warning.message) for warning in caught) == (hints is None)
        # A window is shuffled as a whole, so a shard of the current one may have given its last sample already.
        again = finished & set(fetched(origin))
        assert len(finished) > 20 and (len(again) <= 4 if hints else again == finished)
        for loader in resumed:
            loader.close()


def test_with_counts_a_resume_needs_no_hints_and_the_stream_is_the_same(cli, make, origin, remote, tmp_path):
    source = remote("web", *[10] * 40)
    cli("prefetch", source, "--count-only", "--cache-dir", "other", "-o", "web.json")
    expected = rows([make(source, shuffle=Streamed(2), cache_dir=tmp_path / "other")], 60)
    origin.clear_log()
    loader = make(tmp_path / "web.json", shuffle=Streamed(2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loader.seek(55)
        batch = next(iter(loader))
    assert batch["id"] == expected[220:224]
    assert batch["index"].tolist() == [10 * int(row.split("/")[1]) + int(row.split("/")[2]) for row in batch["id"]]
    assert not set(fetched(origin)) & set(map(shard_of, expected[:220]))


def test_counts_allow_limits_slices_and_indices_and_without_them_these_are_refused(cli, make, local, tmp_path):
    source = local("web", 10, 10, 10, 10)
    cli("prefetch", source, "-o", "web.json")
    cases = [
        (lambda it: make(Mix({it: 1}, max_passes=2), shuffle=Streamed(1, 2)), None, 40, 80),
        (lambda it: make(Source(it, "train[5:25]"), shuffle=Streamed(1, 2)), 50, 20, 200),
        (lambda it: make(it, indices=[3, 3, 17, 39], shuffle=Streamed(2)), 5, 3, 20),
    ]
    for build, count, distinct, total in cases:
        ids = rows([build(tmp_path / "web.json")], count)
        assert (len(set(ids)), len(ids)) == (distinct, total)
        with pytest.raises(shardfeed.UsageError, match="--count-only"):
            build(source)


def test_a_step_holds_the_sources_in_about_their_shares_with_one_sample_a_lane(make, local):
    mix = Mix({local("a", *[9] * 16): 3, local("b", *[9] * 16): 1}).then({local("c", *[9] * 16): 1}, at=81)
    taken = [Counter(map(source_of, step)) for step in steps([make(mix, shuffle=Streamed(1, 16), batch_size=16)], 8)]
    assert taken == [{"a": 12, "b": 4}] * 6 + [{"c": 16}] * 2


def test_a_changed_shard_is_caught_by_a_kept_pin(either, make, origin, remote, tmp_path):
    source = remote("web", *[10] * 8)
    loader = make(source, shuffle=Streamed(2), cache_dir=tmp_path / "first")
    current = shard_of(rows([loader], 7)[-1])
    state, lanes = loader.state_dict(), loader.lane_state()
    name = f"{int(current[4:]):03}.jsonl"
    origin.put(f"web/{name}", (origin.root / "web" / name).read_bytes().replace(b"web/", b"WEB/"))
    resumed = either(source, shuffle=Streamed(2))
    resumed.load_state_dict(state, lanes=[lanes])
    with pytest.raises(shardfeed.IntegrityError, match=f"`{name}` has changed since this run first read it"):
        next(iter(resumed))


def test_a_changed_shard_is_caught_in_the_next_pass_after_a_daemons_restart(serve, local, tmp_path):
    source = local("web", *[10] * 12)
    daemon = serve()
    with daemon.loader(source, shuffle=Streamed(1)) as loader:
        name = f"{int(shard_of(rows([loader], 3)[0])[4:]):03}.jsonl"
        daemon.kill()
        path = tmp_path / "web" / name
        data.write(path, path.read_bytes().replace(b"web/", b"WEB/"))
        daemon.start()
        with pytest.raises(shardfeed.IntegrityError, match=f"`{name}` has changed"):
            rows([loader], 24)


def test_a_changed_listing_refuses_the_state(make, hub, local, tmp_path):
    shards = files("web", [10] * 4)
    hub.upload("org/web", shards)
    state = make("hf://datasets/org/web", shuffle=Streamed()).state_dict()
    make("hf://datasets/org/web", shuffle=Streamed(), cache_dir=tmp_path / "cold").load_state_dict(state)
    hub.upload("org/web", shards | {"002.jsonl": shards["002.jsonl"].replace(b"web/", b"WEB/")})
    with pytest.raises(shardfeed.UsageError, match="fingerprint"):
        make("hf://datasets/org/web", shuffle=Streamed(), cache_dir=tmp_path / "later").load_state_dict(state)


def test_states_and_hints_of_other_streams_are_refused(make, local):
    source = local("web", 9, 9)
    loader = make(source, shuffle=Streamed(1, 2))
    state, lanes = loader.state_dict(), loader.lane_state()
    with pytest.raises(shardfeed.UsageError, match="Streamed is true in the state"):
        make(source, shuffle=shardfeed.Windowed(1, 2)).load_state_dict(state)
    with pytest.raises(shardfeed.UsageError, match="only a Loader with shuffle=Streamed"):
        make(source).lane_state()
    foreign = make(source, shuffle=Streamed(1, 2), seed=1).lane_state()
    beyond = json.loads(json.dumps(lanes).replace('"lane": 1', '"lane": 2'))
    for bad, message in [(foreign, "another stream"), (beyond, "does not have"), (state, "no lane state"), (3, "not")]:
        with pytest.raises(shardfeed.UsageError, match=message):
            loader.load_state_dict(state, lanes=[bad])


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([5, 5], {"shuffle": Streamed(1, 4)}, "4 lanes, and source 0 has 2"),
        ([5] * 3, {"shuffle": Streamed(1, 3)}, "not a multiple of lanes=3"),
        ([0] * 5, {}, "has no samples"),
        ([5] * 50, {"where": "scor > 1"}, "`scor`, which the first 8 files do not have"),
        ([5], {"columns": ["txt"]}, "no column `txt`"),
        ([5], {"resident": True, "format": "torch"}, "neither a Mix nor Streamed"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*it has no column")
def test_refusals(make, local, sizes, options, message):
    with pytest.raises(shardfeed.UsageError, match=message):
        next(iter(make(local("web", *sizes), **{"shuffle": Streamed(2), **options})))


@pytest.mark.parametrize(("odd", "message"), [({"n": 0.5}, "`n` as"), ({"n": 1, "more": "x"}, "`more` as string")])
def test_a_shard_that_the_first_ones_columns_cannot_hold_is_an_error(make, tmp_path, odd, message):
    folder = data.write_all(tmp_path / "rows", {f"{at}.jsonl": data.jsonl([{"n": at}] * 4) for at in range(6)})
    last = rows([make(folder, shuffle=Streamed(1))], 6, "n")[-1]
    data.write(folder / f"{last}.jsonl", data.jsonl([odd] * 4))
    with pytest.raises(shardfeed.UnreadableError, match=f"`{last}.jsonl`: it has {message}"):
        rows([make(folder, shuffle=Streamed(1))], 6, "n")


def test_random_draws_follow_the_sample_to_any_world_size(make, local):
    options = {"shuffle": Streamed(2, 2), "transforms": {"score": lambda _: shardfeed.rng().random()}, "num_workers": 0}
    draws = [rows(ranks(make, local("web", 3, 4, 5), size, 4, **options), 9, "score") for size in (1, 2)]
    assert draws[0] == draws[1] and len(set(draws[0])) == 36


def test_a_streamed_sidecar_fetches_nothing_ahead_and_its_metrics_count_by_source(serve, origin, remote, tokenizer):
    daemon = serve(remote("web", *[50] * 100), "--streamed", "--tokenizer", tokenizer)
    daemon.wait()
    assert not origin.gets()
    with daemon.loader(shuffle=Streamed(2), seq_len=8) as loader:
        batches = iter(loader)
        wait_until(lambda: next(batches) and "source_passes" in daemon.get("/metrics")[1], "a report")
        line = next(it for it in daemon.get("/metrics")[1].splitlines() if it.startswith("shardfeed_source_tokens"))
        source = daemon.status()["ranks"][0]["sources"][0]
    assert 'source="0",name="http://' in line and int(line.split()[-1]) % 80 == 0
    assert source["tokens"] == 8 * source["samples"] > 0
