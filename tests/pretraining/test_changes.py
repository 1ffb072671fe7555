"""Other data, or another tokenizer, never passes for the stream that was begun."""

import json
from itertools import islice
from pathlib import Path

import pytest
import tokenizers
from support import data
from support.cloud import Cloud

import shardfeed
from pretraining.corpus import files, rows, source_of
from shardfeed import Mix, Source, Streamed


def test_an_object_that_changes_after_the_listing_is_refused_until_it_is_restored(make, monkeypatch):
    with Cloud() as cloud:
        for name, value in {"ENDPOINT_URL": cloud.url, "ACCESS_KEY_ID": "k", "SECRET_ACCESS_KEY": "s"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        first = files("old", [4] * 4)
        cloud.objects |= first
        loader = make("s3://bucket/", shuffle=Streamed(1))
        cloud.objects |= files("new", [4] * 4)
        with pytest.raises(shardfeed.IntegrityError, match="has changed since it was listed"):
            rows([loader], 4)
        loader.close()
        cloud.objects |= first
        assert set(map(source_of, rows([make("s3://bucket/", shuffle=Streamed(1))], 4))) == {"old"}


def test_a_local_file_that_grows_after_the_listing_is_refused(either, local):
    loader = either(local("web", 8, 8), shuffle=Streamed(1))
    local("web", 11, 11)
    with pytest.raises(shardfeed.IntegrityError, match="has changed since it was listed"):
        rows([loader], 1)


def test_urls_whose_files_are_named_alike_are_different_streams(make, remote):
    english, german = (make(remote(name, 4, 4), shuffle=Streamed(1)) for name in ("en", "de"))
    with pytest.raises(shardfeed.UsageError, match="fingerprint"):
        german.load_state_dict(english.state_dict())


def test_a_resume_has_the_types_of_the_first_window(make, tmp_path):
    shards = [{"n": 0.5, "url": "u"}, {"n": 3, "url": None}]
    resumes = 0
    for order in (shards, shards[::-1]):
        folder = data.write_all(
            tmp_path / str(order[0]["n"]), {f"{at}.jsonl": data.jsonl([row] * 4) for at, row in enumerate(order)}
        )
        unbroken, resumed = (make(folder, shuffle=Streamed(1), format="arrow") for _ in range(2))
        batches = iter(unbroken)
        if next(batches)["n"][0].as_py() == 0.5:
            resumed.load_state_dict(unbroken.state_dict(), lanes=[json.loads(json.dumps(unbroken.lane_state()))])
            assert list(islice(resumed, 6)) == list(islice(batches, 6))
            resumes += 1
    assert resumes == 1


def test_a_source_with_counts_needs_no_hints(make, local, cli, tmp_path):
    cli("prefetch", local("web", 8, 8, 8), "-o", "m.json")
    unbroken, resumed = (make(tmp_path / "m.json", shuffle=Streamed(1)) for _ in range(2))
    rows([unbroken], 3)
    assert unbroken.lane_state()["sources"] == {}
    resumed.load_state_dict(unbroken.state_dict(), lanes=[unbroken.lane_state()])
    assert rows([resumed], 5) == rows([unbroken], 5)


def test_cut_documents_are_told_without_counts(make, local, tokenizer):
    loader = make(local("web", 20, 20), tokenizer=tokenizer, seq_len=4, packing="best_fit", shuffle=Streamed(1))
    with pytest.warns(UserWarning, match=r"read so far \(1\), \d+ of 20 documents are longer than seq_len=4"):
        rows([loader], 3, "input_ids")


def test_a_source_that_is_spelled_anew_is_told_to_repeat(make, local):
    web = local("web", 20, 20)
    with pytest.warns(UserWarning, match="joins as a new source, and repeats the samples"):
        rows([make(Mix({web: 1}).then({f"{web}/": 1}, at=20), shuffle=True)], 1)


def test_a_live_tokenizer_must_have_a_mix_files_vocabulary(make, local, tokenizer, tmp_path):
    path = tmp_path / "mix.toml"
    path.write_text(
        f'kind="shardfeed-mix"\n[options]\ntokenizer="{tokenizer}"\n[[sources]]\nsource="{local("web", 20)}"\nweight=1'
    )
    spec = json.loads((Path(tokenizer) / "tokenizer.json").read_text())

    def open_live():
        return make(path, seq_len=4, shuffle=True, tokenizer=tokenizers.Tokenizer.from_str(json.dumps(spec)), eos_id=1)

    assert rows([open_live()], 1, "input_ids")
    vocabulary = spec["model"]["vocab"]
    *_, one, other = vocabulary
    vocabulary[one], vocabulary[other] = vocabulary[other], vocabulary[one]
    with pytest.raises(shardfeed.UsageError, match="another vocabulary than the mix file's"):
        open_live()


@pytest.mark.parametrize("shuffle", [True, Streamed(1)])
def test_an_error_in_a_mix_names_its_source(make, local, shuffle):
    good, bad = local("good", 4), local("bad", 4)
    (Path(bad) / "000.jsonl").write_text('{"id": "a"}\n{"id": }\n')
    with pytest.raises(shardfeed.UnreadableError, match=f"`{bad}`.*`000.jsonl` line 2"):
        rows([make(Mix({good: 1, bad: 1}), shuffle=shuffle)], 4)


def test_a_wrong_argument_shows_no_secret():
    url = "https://user:SECRET@host/a.json?token=SECRET"
    for call in [lambda: Mix([url]), lambda: Mix(url), lambda: Source([url, ""]), lambda: Source([url, 3])]:
        with pytest.raises(shardfeed.UsageError, match=r"host/a\.json") as caught:
            call()
        assert "SECRET" not in str(caught.value)
