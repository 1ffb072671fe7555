"""A mix file is a source everywhere."""

import json
import re

import pytest
from support import REPO, cache, data

import shardfeed
from pretraining.corpus import fetched, rows, source_of
from shardfeed import Mix, Source, Streamed, Windowed

TOML = """
kind = "shardfeed-mix"

[options]
columns = ["id"]

[[sources]]
name = "math"
source = "../math"
split = "train[:15]"

[[sources]]
name = "web"
source = "{web}"
weight = 0.75
where = "score >= 2"

[[sources]]
name = "code"
source = "{code}"
weight = 0.25
max_passes = 2

[[phases]]
at = 4e1
ramp = 10
weights = {{ web = 1, math = 1 }}
"""


@pytest.fixture
def mixes(local, remote, tmp_path):
    """A mix file, and the Mix that says the same."""
    web, code = remote("web", *[10] * 6), remote("code", 5, 5)
    good = Source(web, where="score >= 2")
    mix = Mix({good: 3, code: 1}, max_passes={code: 2})
    mix = mix.then({good: 1, Source(local("math", 10, 10), "train[:15]"): 1}, at=40, ramp=10)
    return data.write(tmp_path / "runs/mix.toml", TOML.format(web=web, code=code)), mix


@pytest.mark.parametrize("shuffle", [False, True, Windowed(2, 2)])
def test_it_gives_the_stream_and_the_state_of_the_same_mix(either, mixes, shuffle):
    written, built = (either(source, shuffle=shuffle) for source in mixes)
    assert rows([written], 30) == rows([built], 30)
    assert written.state_dict() == built.state_dict()
    assert written.columns == ["id", "index", "source"]
    assert [source["name"] for source in written.stats()["sources"]] == ["web", "code", "math"]


def test_prefetch_pins_it_in_one_manifest_with_which_the_job_runs_offline(cli, either, make, mixes, origin, tmp_path):
    parts = [cli("prefetch", mixes[0], "--part", f"{part}/3", "--json").json()["shards"] for part in range(3)]
    assert parts == [4, 3, 3] and len(set(fetched(origin))) == len(fetched(origin)) == 8
    done = cli("prefetch", mixes[0], "-o", "pinned.json", "--json").json()
    assert (done["fetched_bytes"], [source["name"] for source in done["sources"]]) == (0, ["web", "code", "math"])
    pinned = tmp_path / "pinned.json"
    assert json.loads(pinned.read_text())["version"] == 2
    for shuffle in (True, Streamed(1, 2)):
        assert len(rows([either(pinned, shuffle=shuffle)], 30)) > 100
    expected = rows([make(mixes[1], shuffle=True)], 30)
    origin.stop()
    assert rows([make(pinned, shuffle=True, offline=True)], 30) == expected
    assert "10 files and 10 tables are sound" in cli("verify", pinned, "--offline").stdout
    cli("prefetch", pinned, "-o", "again.json", "--offline")
    assert (tmp_path / "again.json").read_text() == pinned.read_text()


def test_cache_rm_takes_one(cli, mixes, cache_dir):
    cli("prefetch", mixes[0])
    cli("cache", "rm", mixes[0])
    assert not cache.blobs(cache_dir) + cache.tables(cache_dir)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_its_sidecar_serves_it_and_each_of_its_sources(cli, make, mixes, serve, tmp_path, is_pinned):
    path, mix = mixes
    if is_pinned:
        cli("prefetch", path, "-o", path := tmp_path / "pinned.json", "--cache-dir", "other")
    daemon = serve(path, "--cache-dir", "served")
    daemon.wait()
    built = daemon.status()["tables_built"]
    expected = rows([make(mix, batch_size=10)], 12)
    for source in ([], [path], [mix]):
        with daemon.loader(*source) as loader:
            assert rows([loader], 12) == expected
    with daemon.loader(mix.sources[0]._names[0], batch_size=100) as web:
        assert len(next(iter(web))["id"]) == 36
    assert daemon.status()["tables_built"] == built == 10
    with pytest.raises(shardfeed.UsageError, match="where is"):
        daemon.loader(Source(mix.sources[0]._names[0], where="score = 0"))


def test_a_source_that_is_served_twice_is_told_by_its_options(local, serve, tmp_path):
    web = local("web", 10)
    sources = "".join(f'[[sources]]\nname="{n}"\nsource="web"\nweight=1\nwhere="score = {n}"\n' for n in (1, 2))
    daemon = serve(data.write(tmp_path / "twice.toml", f'kind = "shardfeed-mix"\n{sources}'))
    with daemon.loader(web, where="score = 2") as loader:
        assert rows([loader], 1) == ["web/0/2", "web/0/7"]
    with pytest.raises(shardfeed.UsageError, match="several times"):
        daemon.loader(web)


def test_run_hands_it_to_the_job(cli, make, mixes):
    script = "import shardfeed; print(*next(iter(shardfeed.Loader(batch_size=8, format='numpy')))['id'])"
    printed = cli("run", mixes[0], "--", "python", "-c", script).stdout
    assert printed.split() == rows([make(mixes[1])], 2)


def test_one_at_a_url_names_sources_beside_it_and_no_local_file(either, origin, remote):
    remote("web", 4, 4)
    text = 'kind = "shardfeed-mix"\n[[sources]]\nweight = 1\nsource = "{}"\n'
    url = origin.put("mix.toml", text.format("web/{000..001}.jsonl"))
    assert set(map(source_of, rows([either(url)], 2))) == {"web"}
    with pytest.raises(shardfeed.UsageError, match="may name none"):
        either(origin.put("local.toml", text.format("/etc/passwd")))


def test_inspect_shows_tokens_shares_and_passes_and_fetches_nothing_of_a_manifest(cli, mixes, origin, tokenizer):
    cli("prefetch", mixes[0], "--tokenizer", tokenizer, "--count-only", "-o", "pinned.json", "--cache-dir", "other")
    origin.clear_log()
    shown = cli("inspect", "pinned.json", "--seq-len", "4", "--json").json()
    assert not origin.requests()
    web, code, math = shown["sources"]
    assert (web["shares"], code["shares"], math["shares"]) == ([0.75, 0.5], [0.25, 0], [0, 0.5])
    options = {"batch_size": shown["after"], "seq_len": 4, "columns": "input_ids", "format": "numpy"}
    with pytest.warns(UserWarning, match="tails"), shardfeed.Loader(cli.cwd / "pinned.json", **options) as loader:
        next(iter(loader))
        assert [it["passes"] for it in loader.stats()["sources"][:2]] == [web["passes"], code["passes"]]
    assert f"{web['tokens']:,}" in cli("inspect", "pinned.json").stdout


def test_one_saved_on_windows_or_with_no_extension_reads_the_same(make, mixes):
    path, mix = mixes
    other = data.write(path.with_name("MIX"), b"\xef\xbb\xbf" + path.read_bytes().lstrip().replace(b"\n", b"\r\n"))
    assert rows([make(other)], 9) == rows([make(mix)], 9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight = 0.75", "weight = ", "line 15"),
        ("weight = 0.75", "weight = -1", "weight of `web` is -1"),
        ("weight = 0.75", "wieght = 1", "no option `wieght`"),
        ("weight = 0.75", 'weight = 1\ncache_dir = "/tmp"', "no option `cache_dir`"),
        ("weight = 0.75", "weight = 1\nseq_len = 8", "`seq_len` is for all sources together"),
        ("math = 1", "maths = 1", "`maths`, and the sources are: math, web, code"),
        (", math = 1", "", "`math` has no weight in any phase"),
        ('"code"', '"web"', "two sources are called `web`"),
        ("at = 4e1", "", "needs `at` or `at_tokens`"),
        ("at = 4e1", "at = 0.5", "whole number"),
        ("max_passes = 2", "max_passes = 0", "from 1 to"),
        ("score >= 2", "score >=", "the source `web`"),
        ("[:15]", "[:15:2]", "not one slice"),
        ('"../math"', '"https://me:hunter2@host/a" oops', "line 9"),
    ],
)
def test_a_bad_one_is_refused_by_name(cli, mixes, old, new, message):
    path = data.write(mixes[0], mixes[0].read_text().replace(old, new))
    error = cli("prefetch", path, code=2).stderr
    assert message in error and "mix.toml" in error and "hunter2" not in error


def test_what_takes_no_mixture_says_so(cli, either, mixes):
    with pytest.raises(shardfeed.UsageError, match="another mixture"):
        either(Mix({mixes[0]: 1, "other": 1}))
    with pytest.raises(shardfeed.UsageError, match="another mixture"):
        either(Mix({mixes[0]: 1}))
    with pytest.raises(shardfeed.UsageError, match="a Dataset has none"):
        shardfeed.Dataset(mixes[0])
    assert "export each source" in cli("prefetch", mixes[0], "--export", "out", code=2).stderr


def test_the_manuals_file_and_code_say_the_same(hub, make, tmp_path, monkeypatch):
    page = (REPO / "docs/mixtures.md").read_text().replace("s3://bucket/code/", "code/")
    rows_of = {"text": "the shard " * 3000, "content": "of rank " * 3000, "score": 3}
    hub.upload("ORG/web", {"train.jsonl": data.jsonl([rows_of] * 9)})
    hub.upload("gpt2", data.tokenizer_files(), kind="models")
    data.write_all(tmp_path, {f"{name}/0.jsonl": data.jsonl([rows_of] * 9) for name in ("code", "math")})
    monkeypatch.chdir(tmp_path)
    names = {"shardfeed": shardfeed}
    first, resumed = re.findall(r"```python\n(.*?)```", page, re.S)
    with pytest.warns(UserWarning, match="tails"):
        exec(first, names)
        path = data.write(tmp_path / "mix.toml", re.search(r"```toml\n(.*?)```", page, re.S)[1])
        written = make(path, seq_len=4096, shuffle=True)
        assert (written.fingerprint, written._order["mix"]) == (
            names["loader"].fingerprint,
            names["loader"]._order["mix"],
        )
        exec(resumed, names)


def test_an_option_for_all_sources_may_only_be_repeated(make, mixes):
    path = data.write(mixes[0], mixes[0].read_text().replace("[options]", '[options]\nwhere = "score > 0"'))
    assert rows([make(path, where="score > 0")], 9) == rows([make(path)], 9)
    with pytest.raises(shardfeed.UsageError, match="where is `score > 1` here, and the mix file has `score > 0`"):
        make(path, where="score > 1")


def test_a_sources_own_tokenizer_and_text_column_take_the_shared_eos_and_pair_away(make, tmp_path, tokenizer):
    source = data.write(tmp_path / "a.jsonl", data.jsonl([{"a": "the", "b": "the", "c": "of"}]))
    own = f'[[sources]]\nsource = "a.jsonl"\nweight = 1\ntext_column = "c"\ntokenizer = "{tokenizer}"\n'
    shared = '[options]\ntext_column = "a"\ntext_pair = "b"\neos_id = 0\n'
    asked = {"text_column": "a", "text_pair": "b", "eos_id": 0}
    for mix, options in [
        (data.write(tmp_path / "shared.toml", f'kind = "shardfeed-mix"\n{shared}{own}'), {}),
        (data.write(tmp_path / "plain.toml", f'kind = "shardfeed-mix"\n{own}'), asked),
        (Mix({Source(source, text_column="c", tokenizer=tokenizer): 1}), asked),
    ]:
        assert next(iter(make(mix, seq_len=2, **options)))["input_ids"].tolist() == [[3, 1]]


def test_metadata_lies_beside_it_and_is_no_local_file_of_one_from_afar(make, origin, tmp_path):
    files = {"clips/1.mp4": "one", "clips/2.mp4": "two", "notes.csv": "file_name,note\n1.mp4,a\n2.mp4,b\n"}
    folder = data.write_all(tmp_path / "runs", files)
    text = 'kind = "shardfeed-mix"\n[[sources]]\nweight = 1\nsource = "clips"\nmetadata = "{}"\n'
    assert rows([make(data.write(folder / "mix.toml", text.format("notes.csv")))], 1, "note") == ["a", "b"]
    with pytest.raises(shardfeed.UsageError, match="may name none"):
        make(origin.put("mix.toml", text.format(folder / "notes.csv")))


def test_a_file_with_no_kind_and_a_mixture_within_another_say_so(make, local, cli, tmp_path):
    sources = '[[sources]]\nsource = "{}"\nweight = 1\n'
    (tmp_path / "bare.toml").write_text(sources.format(local("web", 4)))
    with pytest.raises(shardfeed.UnreadableError, match='kind = "shardfeed-mix"'):
        make(tmp_path / "bare.toml", shuffle=True)
    for name, source in [("inner", "web"), ("outer", "inner.json")]:
        (tmp_path / f"{name}.toml").write_text('kind = "shardfeed-mix"\n' + sources.format(source))
    cli("prefetch", "inner.toml", "-o", "inner.json")
    with pytest.raises(shardfeed.UsageError, match="cannot be a source of another"):
        make(tmp_path / "outer.toml", shuffle=True)
