"""The README's snippets run, and the manual's links lead somewhere."""

import os
import re

import pytest
import torch
from support import RELEASE, REPO, data

import shardfeed

README = (REPO / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.S)


def test_ci_runs_the_two_commands():
    commands = [line.split("#")[0].strip() for line in blocks("sh")[0].splitlines()]
    assert commands == ["make demo", "make test"]
    assert set(commands) <= set((REPO / ".ci/run").read_text().splitlines())


def test_the_changed_training_loop(cli, fashion_mnist, monkeypatch):
    cli("prefetch", "fashion-mnist", "--mirror", fashion_mnist)
    monkeypatch.setenv("SHARDFEED_OFFLINE", "1")
    (diff,), shapes = blocks("diff"), []
    code = "\n".join(line[1:] for line in diff.splitlines() if line[0] != "-")
    exec(code, {"shardfeed": shardfeed, "device": "cpu", "step": lambda *batch: shapes.append([*map(len, batch)])})
    assert shapes == ([[64, 64]] * 937 + [[32, 32]]) * 3


def test_from_raw_text_to_packed_tokens(cli, hub, tmp_path, monkeypatch):
    hub.upload("allenai/c4", data.shards(10, rows=200, name="en/c4-train.{:05}-of-01024.json.gz"))
    hub.upload("gpt2", data.tokenizer_files(), kind="models")
    cli.spawn("bash", "-ec", blocks("sh")[1], env={"PATH": f"{RELEASE}:{os.environ['PATH']}"}).finish()
    hub.stop()
    monkeypatch.chdir(tmp_path)
    (code,), names = blocks("python"), {"shardfeed": shardfeed}
    exec(code, names)
    assert (names["batch"]["input_ids"].shape, names["batch"]["input_ids"].dtype) == ((8, 2048), torch.int64)
    assert names["state"]["offset"] == 8


@pytest.mark.parametrize("page", [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in README
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
