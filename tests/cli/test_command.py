"""Help, completions, `inspect`, `--part`, progress, and the initializer."""

import os
import pty
import re
import subprocess
import sys

import pytest
from support import REPO, cache, data

COMMANDS = ["prefetch", "serve", "run", "wait", "verify", "inspect", "status", "initializer", "completions"]
COMMANDS += ["cache ls", "cache gc", "cache rm"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_manual_has_every_option(cli, command):
    text, manual = cli(*command.split(), "--help").stdout, (REPO / "docs/commands.md").read_text()
    assert f"Examples:\n  shardfeed {command}" in text
    assert [flag for flag in re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.M) if flag not in manual] == []


def test_bash_completes_commands_and_options(cli, tmp_path):
    data.write(tmp_path / "script", cli("completions", "bash").stdout)

    def complete(*words):
        call = (
            f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; _shardfeed shardfeed {words[-1]} {words[-2]}"
        )
        return cli.spawn("bash", "-c", f"source ./script; {call}; echo $COMPREPLY").finish().stdout.strip()

    assert complete("shardfeed", "pref") == "prefetch"
    assert complete("shardfeed", "prefetch", "--max") == "--max-shards"
    assert all("max-shards" in cli("completions", shell).stdout for shell in ("zsh", "fish"))


def test_the_package_runs_the_same_command(cli):
    result = cli.spawn(sys.executable, "-m", "shardfeed", "prefetch", "absent.jsonl").finish(code=3)
    assert result.stderr == cli("prefetch", "absent.jsonl", code=3).stderr


def test_inspect_shows_splits_schema_counts_and_rows(cli, tmp_path):
    folder = data.write_all(
        tmp_path / "rows", data.shards(2, name="train-{}.jsonl") | data.shards(1, name="test.jsonl")
    )
    splits = cli("inspect", folder, "--json").json()["splits"]
    assert {name: split["rows"] for name, split in splits.items()} == {"train": 100, "test": 50}
    assert [(column["name"], column["type"]) for column in splits["test"]["schema"]] == [
        ("id", "int64"),
        ("text", "string"),
    ]
    assert data.documents(1)[0]["text"][:30] in cli("inspect", folder).stdout


@pytest.mark.parametrize("goal", [[], ["--count-only"]], ids=["tables", "counts"])
def test_parts_share_the_files_and_a_last_prefetch_merges_them(cli, origin, cache_dir, goal):
    data.write_all(origin.root, data.shards(7))
    source = origin.url + "/part-{000..006}.jsonl.gz"
    cli("prefetch", source, *goal, "--part", "0/3")
    for index in (1, 2):
        cli("prefetch", source, *goal, "--part", "auto", env={"JOB_COMPLETION_INDEX": index, "JOB_COMPLETIONS": 3})
    merged = cli.prefetch(source, *goal)
    assert len(origin.gets()) == 7
    assert len(cache.tables(cache_dir)) == (0 if goal else 7)
    assert merged == cli.prefetch(source, "--cache-dir", "other")
    assert "not an srun step" in cli("prefetch", source, "--part", "auto", code=2).stderr


def test_a_terminal_gets_bars_on_stderr(cli, origin):
    url = origin.put("slow.jsonl", data.jsonl(data.documents(1000)))
    origin.hold(after=1000)
    (ours, theirs), shown = pty.openpty(), b""
    running = cli.start("prefetch", url, stderr=theirs, env={"TERM": "xterm"})
    while b"slow.jsonl" not in shown:
        shown += os.read(ours, 4096)
    origin.release()
    assert b"\x1b[" in shown
    assert running.finish().stdout.startswith("train: 1,000 rows")
    os.close(ours)
    os.close(theirs)


def test_the_initializer_lays_out_a_folder_or_a_part_of_it(cli, hub, tmp_path):
    files = data.shards(2, name="data/{}.jsonl.gz") | {"README.md": b"A dataset", "other/a.csv": b"a\n1\n"}
    hub.upload("org/name", files)

    def listing(uri, folder):
        cli(env={"STORAGE_URI": uri, "SHARDFEED_OUTPUT": tmp_path / folder})
        found = subprocess.check_output(["find", ".", "-type", "f"], cwd=tmp_path / folder, text=True)
        return sorted(name[2:] for name in found.split())

    assert listing("hf://org/name", "whole") == sorted(files)
    assert listing("hf://org/name/data", "part") == ["data/0.jsonl.gz", "data/1.jsonl.gz"]
    assert "STORAGE_URI" in cli("initializer", code=2).stderr


def test_the_initializer_keeps_metadata_that_has_no_digest(cli, tmp_path, origin):
    content = b'{\n  "features": {"a": 1},\n  "splits": ["train"]\n}\n'
    cli("initializer", "--output", "dataset", env={"STORAGE_URI": origin.put("dataset_info.json", content)})
    assert (tmp_path / "dataset/dataset_info.json").read_bytes() == content


def test_a_misspelt_variable_is_pointed_out_without_its_value(cli):
    message = cli("cache", "ls", env={"SHARDFEED_CACHE_LIMT": "SECRET"}).stderr
    assert "did you mean SHARDFEED_CACHE_LIMIT?" in message and "SECRET" not in message
    service = {"SHARDFEED_PEERS_SERVICE_HOST": "10.0.0.1", "SHARDFEED_PEERS_PORT_7070_TCP": "tcp://10.0.0.1:7070"}
    assert "warning" not in cli("cache", "ls", env=service).stderr


def test_only_a_folder_that_holds_nothing_else_is_tagged_as_a_cache(cli, tmp_path):
    source = data.write(tmp_path / "work/a.jsonl", "{}\n")
    for folder in ("work", "cache"):
        cli("prefetch", source, "--cache-dir", folder)
    assert [tag.parent.name for tag in tmp_path.glob("*/CACHEDIR.TAG")] == ["cache"]
