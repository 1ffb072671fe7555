"""`trace` says what the batches hold: rows are rebuilt from the files that it names."""

import json
from pathlib import Path

import pytest
from support import data

import shardfeed
from pretraining.corpus import ranks, steps
from shardfeed import Mix, Source, Streamed, Windowed

ORDERS = [False, True, Windowed(2, 2), Streamed(2, 2)]


def document(folder, place):
    return json.loads(Path(folder, place["file"]).read_text().splitlines()[place["row"]])


def ids(folder, place):
    words = document(folder, place)["text"].split()
    return [*(data.WORDS.index(word) + 2 for word in words), 1][place["start"] : place["end"]]


@pytest.mark.filterwarnings("ignore:packing leaves", "ignore:.*longer than")
@pytest.mark.parametrize("shuffle", ORDERS)
@pytest.mark.parametrize("packing", [{}, {"tail": "pad"}, {"packing": "best_fit", "overlong": "split"}, None])
def test_tokens(cli, either, local, tmp_path, tokenizer, shuffle, packing):
    folders = [local("web", 30, 0, 40), local("code", 25, 25)]
    sources = [Source(folders[0], where="score >= 2"), Source(folders[1], holdout={"test": 0.3})]
    if packing and "packing" in packing and isinstance(shuffle, Windowed):
        flags = ["--tokenizer", tokenizer, "--seq-len", 12, "--packing", "best_fit", "--overlong", "split"]
        cli("prefetch", folders[0], "--where", "score >= 2", *flags, "-o", "0.json")
        cli("prefetch", folders[1], *flags, "-o", "1.json")
        sources = [tmp_path / "0.json", tmp_path / "1.json"]
    options = {} if packing is None else {"seq_len": 12, "pad_id": 0 if packing else None, **packing}
    loaders = ranks(either, Mix(dict.fromkeys(sources, 1)), 2, 6, shuffle=shuffle, tokenizer=tokenizer, **options)
    traced = [loaders[1].trace(step) for step in range(8)]
    assert loaders[1].position == 0
    for rows, step in zip(traced, steps(loaders, 8, "input_ids"), strict=True):
        rebuilt = [[it for place in row["documents"] for it in ids(folders[row["source"]], place)] for row in rows]
        assert rebuilt == [[token for token in row if token] for row in step]
        assert [row["rank"] for row in rows] == [0, 0, 0, 1, 1, 1]


@pytest.mark.filterwarnings("ignore:the last step")
def test_rows_slices_filler_and_other_epochs(make, local):
    folder = local("web", 4, 6)
    loaders = ranks(make, folder, 3, 6, split="train[3:]", shuffle=True)
    for loader in loaders:
        loader.set_epoch(5)
    traced = make(folder, split="train[3:]", shuffle=True, rank=0, world_size=3, batch_size=2).trace(0, epoch=5)
    assert traced == loaders[0].trace(0)
    assert [document(folder, row["documents"][0])["id"] for row in traced] == steps(loaders, 1)[0]
    assert traced[0]["documents"][0]["start"] is None
    assert [row["index"] >= 0 for row in loaders[0].trace(1, 5)] == [True, False, False]
    with pytest.raises(shardfeed.UsageError, match="no step 2 in epoch 5, which has 2"):
        loaders[0].trace(2, 5)


@pytest.mark.parametrize("shuffle", ORDERS)
def test_the_command_prints_the_next_steps_text(cli, local, make, tmp_path, tokenizer, shuffle):
    local("web", 30, 40), local("code", 25, 25)
    sources = "".join(f'[[sources]]\nsource = "{name}"\nweight = 1\n' for name in ("web", "code"))
    mix = data.write(tmp_path / "mix.toml", f'kind = "shardfeed-mix"\n{sources}')
    cli("prefetch", mix, "--tokenizer", tokenizer, "-o", "mix.json")
    loaders = ranks(make, tmp_path / "mix.json", 2, 4, shuffle=shuffle, seed=3, seq_len=10, tail="pad")
    steps(loaders, 5, "input_ids")
    data.write(tmp_path / "state.json", json.dumps(loaders[0].state_dict()))
    command = ["trace", "mix.json", "--state", "state.json", "--batch-size", 2, "--world-size", 2]
    for step, flags in [(5, []), (2, ["--step", 2])]:
        printed = cli(*command, *flags, "--json").json()
        texts = [place.pop("text") for row in printed for place in row["documents"]]
        assert printed == loaders[0].trace(step)
        folders = [tmp_path / "web", tmp_path / "code"]
        places = [(folders[row["source"]], place) for row in printed for place in row["documents"]]
        words = [[*document(folder, it)["text"].split(), "</s>"][it["start"] : it["end"]] for folder, it in places]
        assert texts == [" ".join(each) for each in words]
    assert texts[0] in cli(*command, "--step", 2).stdout
    assert "not a mix file" in cli("trace", "web", "--state", "state.json", code=2).stderr


def test_the_command_prints_rows_and_refuses_another_datasets_state(cli, local, make, tmp_path):
    loader = make(local("web", 9), shuffle=True)
    data.write(tmp_path / "state.json", json.dumps(loader.state_dict()))
    assert f"id: {next(iter(loader))['id'][0]}\n" in cli("trace", "web", "--state", "state.json").stdout
    assert "fingerprint" in cli("trace", local("code", 9), "--state", "state.json", code=2).stderr
    assert "not a Loader's state" in cli("trace", "web", "--state", "web/000.jsonl", code=2).stderr
