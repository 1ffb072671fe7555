"""The shapes and formats of a task's rows, and the options that pin how they are read."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfeed
from tuning import chats
from tuning.chats import CHATML, ROWS, TEMPLATES, assistant, user

TURNS = [user("Hi"), assistant("Hello"), user("More"), assistant("Done")]
END = "<|im_end|>\n"


@pytest.mark.parametrize(
    ("row", "options", "text"),
    [
        ({"messages": TURNS}, {}, f"Hello{END}Done{END}"),
        ({"messages": TURNS, "prompt": "Hi"}, {"loss_on": "last"}, f"Done{END}"),
        ({"messages": TURNS[:2]}, {"loss_on": "all"}, f"<|im_start|>user\nHi{END}<|im_start|>assistant\nHello{END}"),
        ({"messages": TURNS[1:]}, {}, f"Hello{END}Done{END}"),
        ({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}, {}, f"Hello{END}"),
        ({"Messages": TURNS}, {}, f"Hello{END}Done{END}"),
        ({"prompt": TURNS[:3], "completion": TURNS[3:]}, {}, f"Done{END}"),
        ({"prompt": TURNS[:3], "completion": "Done"}, {}, f"Done{END}"),
        ({"prompt": "The sky is", "completion": " blue"}, {}, " blue</s>"),
        ({"prompt": "The sky is", "completion": " blue</s>"}, {"loss_on": "all"}, "The sky is blue</s>"),
    ],
)
def test_what_carries_loss(sft, learnt, row, options, text):
    for template in (CHATML, CHATML.replace("{{ m.content }}<|im_end|>\n", TAGGED_TURN)):
        (found,) = sft([row], chat_template=template, **options)
        assert learnt(found["labels"]) == text
        assert all(label in (-100, each) for label, each in zip(found["labels"], found["input_ids"], strict=True))


TAGGED_TURN = (
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>\n{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>\n{% endif %}"
)


@pytest.mark.parametrize(
    ("row", "texts"),
    [
        ({"prompt": TURNS[:3], "chosen": [assistant("Yes")], "rejected": [assistant("No")]}, ["Yes" + END, "No" + END]),
        ({"chosen": TURNS, "rejected": [*TURNS[:3], assistant("No")]}, ["Done" + END, "No" + END]),
        ({"prompt": "Hi", "chosen": TURNS[:2], "rejected": [user("Hi"), assistant("No")]}, ["Hello" + END, "No" + END]),
        ({"prompt": "The sky is", "chosen": " blue", "rejected": " green"}, [" blue</s>", " green</s>"]),
        ({"chosen": "The sky is blue", "rejected": "The sky is green"}, [" blue</s>", " green</s>"]),
    ],
)
def test_preferences(sft, learnt, row, texts):
    (found,) = sft([row], task="preference", padding="longest")
    names = ["input_ids", "attention_mask", "labels"]
    assert sorted(found) == sorted(f"{side}_{name}" for side in ("chosen", "rejected") for name in names)
    assert [learnt(found[f"{side}_labels"]) for side in ("chosen", "rejected")] == texts
    assert chats.tokenizer().decode(found["chosen_input_ids"]).count("Hi") <= 1


def test_every_format_gives_the_same(sft, tmp_path):
    rows = [ROWS["a call"], ROWS["one turn"] | {"tools": None}, ROWS["reasoning"] | {"tools": None}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "nested.parquet")
    as_text = [{name: json.dumps(value) if value else "" for name, value in row.items()} for row in rows]
    pq.write_table(pa.Table.from_pylist(as_text), tmp_path / "text.parquet")
    (tmp_path / "array.json").write_text(json.dumps(rows, indent=2))
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([as_text[0], *(row.values() for row in as_text)])
    template = TEMPLATES / "qwen3.jinja"
    for name in ("nested.parquet", "text.parquet", "array.json", "a.csv"):
        assert sft(tmp_path / name, chat_template=template) == sft(rows, chat_template=template), name


def test_arrows_json_type_is_parsed_wherever_it_lies(sft, tmp_path):
    turns = ROWS["two calls"]["messages"]
    calls = pa.array([json.dumps(each) for each in turns[1]["tool_calls"]], pa.json_())
    answer = pa.StructArray.from_arrays(
        [["assistant"], pa.ListArray.from_arrays([0, 2], calls)], ["role", "tool_calls"]
    )
    columns = {
        "prompt": pa.array([json.dumps(turns[:1])], pa.json_()),
        "completion": pa.ListArray.from_arrays([0, 1], answer),
    }
    pq.write_table(pa.table(columns), tmp_path / "json.parquet")
    template = TEMPLATES / "nemotron_3_nano_training.jinja"
    assert sft(tmp_path / "json.parquet", chat_template=template) == sft([{"messages": turns}], chat_template=template)


def test_turns_in_a_cell_of_text_bring_a_warning(cli, sft, chat_tokenizer, tmp_path):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["prompt", "completion"], ["Hi", json.dumps(TURNS[1:2])]])
    assert (
        "--json-columns completion" in cli("prefetch", "a.csv", "--tokenizer", chat_tokenizer, "--task", "sft").stderr
    )
    assert sft(tmp_path / "a.csv", json_columns="completion") == sft([{"messages": TURNS[:2]}])


def test_a_system_column_and_common_tools(sft):
    shared = {
        "system": "Be brief.",
        "conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}],
    }
    found = sft([shared], chat_template=TEMPLATES / "qwen3.jinja", chat_template_kwargs={"tools": chats.TOOLS})
    row = {"messages": [chats.SYSTEM, *TURNS[:2]], "tools": chats.TOOLS}
    assert found == sft([row], chat_template=TEMPLATES / "qwen3.jinja")


def test_a_template_in_the_environment_keeps_its_blanks(make, sft, save, chat_tokenizer, monkeypatch):
    template, source = f"\n{CHATML}\n\n\n", save([{"messages": TURNS}])
    (wanted,) = sft(source, chat_template=template)
    assert wanted != sft(source, chat_template=template.strip())[0]
    monkeypatch.setenv("SHARDFEED_SOURCE", str(source))
    monkeypatch.setenv("SHARDFEED_CHAT_TEMPLATE", template)
    (batch,) = make(tokenizer=chat_tokenizer, task="sft")
    assert list(batch["input_ids"][0]) == wanted["input_ids"]


def test_cells_that_look_like_numbers_stay_as_written(sft, tmp_path):
    (tmp_path / "sums.csv").write_text("prompt,completion\n007,1.50\n")
    assert chats.tokenizer().decode(sft(tmp_path / "sums.csv")[0]["input_ids"]) == "0071.50</s>"


def test_rows_without_loss_are_left_out_and_counted(cli, save, chat_tokenizer, make):
    rows = [TURNS, TURNS[:1], [user("word " * 50), assistant("Late")], TURNS[:2]]
    source = save([{"id": at, "messages": turns} for at, turns in enumerate(rows)])
    options = ["--tokenizer", chat_tokenizer, "--task", "sft", "--max-length", 30, "--columns", "id"]
    done = cli("prefetch", source, *options, "-o", source.with_name("m.json"), "--json")
    assert done.json()["splits"]["train"].items() >= {"rows": 2, "skipped_rows": 2}.items()
    assert "2 rows are left out, because none of their tokens carries loss" in done.stderr
    assert next(iter(make(source.with_name("m.json"), offline=True)))["id"].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "plain"}, "neither `messages`"),
        ({"messages": "Hello"}, "cannot read `messages`: it is not JSON"),
        ({"messages": [["user", "Hi"]]}, "where an object belongs"),
        ({"messages": [{"content": "Hi"}]}, "neither `role` nor `from`"),
    ],
)
def test_a_bad_row_is_named_or_skipped(sft, row, cause):
    rows = [{"id": 0, "messages": TURNS}, {"id": 1, "messages": TURNS}, {"id": 2, **row}]
    with pytest.raises(shardfeed.UnreadableError, match=f"0.jsonl` line 3: .*{cause}"):
        sft(rows, where="id > 0")
    assert len(sft(rows, on_bad_row="skip")) == 2


def test_a_manifest_and_a_sidecar_pin_the_task(cli, save, chat_tokenizer, make, tmp_path):
    (tmp_path / "own.jinja").write_text("<s>" + CHATML)
    source = save(chats.conversations(9))
    options = {"tokenizer": chat_tokenizer, "task": "sft", "chat_template": tmp_path / "own.jinja", "max_length": 300}
    variables = {f"SHARDFEED_{name.upper()}": value for name, value in options.items()} | {"SHARDFEED_SOURCE": source}
    cli("prefetch", "-o", "m.json", env=variables)
    cli.start("serve", "--socket", tmp_path / "s", env=variables)
    assert json.loads((tmp_path / "m.json").read_text())["version"] == 2
    wanted = next(iter(make(source, **options)))["labels"]
    for place in ({"source": tmp_path / "m.json", "offline": True}, {"socket": tmp_path / "s"}):
        assert next(iter(make(**place)))["labels"] == next(iter(make(**place | options)))["labels"] == wanted
        for name, other in [("loss_on", "all"), ("max_length", 8), ("chat_template", CHATML), ("task", "preference")]:
            with pytest.raises(shardfeed.UsageError, match=f"{name} is .* here, and the (manifest|daemon) has"):
                make(**place | {name: other})


def test_inspect_shows_the_loss_the_lengths_and_what_is_cut(cli, save, chat_tokenizer):
    source = save([{"messages": TURNS[:2]}] * 3 + [{"messages": [user("Hi"), assistant("the " * 200)]}])
    command = ["inspect", source, "--tokenizer", chat_tokenizer, "--task", "sft", "--max-length", 100, "--seq-len", 50]
    text = cli(*command).stdout
    assert "«Hello<|im_end|>\\n" in text
    assert "max_length=100 cuts 25.0% of the texts" in text
    assert "seq_len=50 cuts 25.0% of the texts" in text
    lengths = cli(*command, "--json").json()["splits"]["train"]["tokenized"]["lengths"]
    assert [lengths[0], lengths[-1]] == [{"up_to": 16, "texts": 3}, {"up_to": 128, "texts": 1}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "rl"}, "sft or preference"),
        ({"task": None, "loss_on": "all"}, "loss_on needs a task"),
        ({"tokenizer": None}, "task needs a tokenizer"),
        ({"text_column": "body"}, "no text_column"),
        ({"chat_template": "missing.jinja"}, "a Jinja template, or a file"),
        ({"chat_template_kwargs": {"a": object()}}, "only what JSON can"),
        ({"packing": "best_fit"}, "go with seq_len"),
        ({"seq_len": 8, "overlong": "drop"}, "overlong goes with"),
        ({"seq_len": 8, "packing": "best_fit", "tail": "pad"}, "tail goes with"),
        ({"seq_len": 8, "padding": "longest"}, "use max_length"),
        ({"seq_len": 8, "shuffle": shardfeed.ByLength()}, "ByLength sorts rows"),
        ({"padding": "max_length"}, "needs max_length"),
        ({"padding": "longest", "padding_free": True}, "exclude each other"),
        ({"padding_free": True, "format": "arrow"}, "cannot hold"),
        ({"padding_free": True, "transforms": {"input_ids": len}}, "use map"),
        ({"task": "preference", "seq_len": 8}, "part a preference"),
        ({"task": None, "tokenizer": None, "padding": "longest"}, "no tokenizer"),
        ({"task": None, "tokenizer": None, "shuffle": shardfeed.ByLength()}, "reads none"),
    ],
)
def test_what_does_not_go_together(make, save, chat_tokenizer, options, message):
    source = save([{"messages": TURNS, "chosen": "a b", "rejected": "a c", "text": "a"}])
    with pytest.raises(shardfeed.UsageError, match=message):
        make(source, **{"tokenizer": chat_tokenizer, "task": "sft"} | options)
