"""Ids and masks are transformers', for every template that TRL ships."""

import datetime
import re

import pytest
import transformers
from transformers.utils import chat_template_utils

import shardfeed
from tuning import chats
from tuning.chats import CHATML, ROWS, TAG, TEMPLATES, assistant, user

NAMES = sorted(path.stem for path in TEMPLATES.glob("*.jinja"))
NUMBERED = [{"id": at, **row} for at, row in enumerate(ROWS.values())]
# Where a turn starts or ends is then a choice of whoever wrote the tags, which no rendering shows: these put in the
# assistant's header, or leave out spaces or its reasoning.
OWN_CONVENTION = re.compile("laguna|muse_spark|mistral_v2|qwen3_[68]_v2|(lfm3|smollm3|tinyllama_training)$")
OWN_CONVENTION_IN = {
    "diffusion_gemma_training": {"a call"},
    **{name: {"reasoning", "earlier reasoning"} for name in ("gemma4_v10_training", "lfm2_2_5_v3")},
    **{name: {"reasoning", "earlier reasoning"} for name in ("minicpmv4_7_training", "qwen3_5_nothink_training")},
}
# They render a turn otherwise once another follows.
REWRITES = {
    **{
        f"deepseekv4_1_flash{date}_training": {"system", "several turns", "earlier reasoning"} for date in ("", "_1017")
    },
    **{name: {"earlier reasoning"} for name in ("lfm2_2_5_v4", "lfm2_2_5_vl_v2")},
    **{name: {"system"} for name in ("mistral_7b_v0_3_training", "mistral_nemo_training")},
}


class Pinned(datetime.datetime):
    @classmethod
    def now(cls):
        return cls(2024, 7, 26)


@pytest.fixture(autouse=True)
def pinned_date(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", Pinned)


def expected(tokenizer, template, rows):
    """Each row's ids and labels, without the rows that transformers refuses."""
    found = {}
    for row in rows:
        options = {"tools": row.get("tools"), "chat_template": template, **row.get("chat_template_kwargs", {})}
        try:
            output = tokenizer.apply_chat_template(
                row["messages"], return_assistant_tokens_mask=bool(re.search(TAG, template)), **options
            )
        except Exception:
            continue
        ids = output["input_ids"]
        marks = output.get("assistant_masks", [1] * len(ids))
        found[row["id"]] = (ids, [each if mark else -100 for each, mark in zip(ids, marks, strict=True)])
    return found


def by_id(rows):
    return {row["id"]: (list(row["input_ids"]), list(row["labels"])) for row in rows}


def without_tags(template):
    return re.sub(TAG, lambda tag: f"{tag[1]} {'endif' if 'end' in tag[0] else 'if true'} {tag[2]}", template)


@pytest.mark.parametrize("name", NAMES)
def test_ids_and_masks(sft, name):
    template = (TEMPLATES / f"{name}.jinja").read_text()
    wanted = expected(chats.tokenizer(), template, NUMBERED)
    wanted = {at: pair for at, pair in wanted.items() if any(label != -100 for label in pair[1][1:])}
    options = {"columns": ["id"], "on_bad_row": "skip", "loss_on": "assistant" if re.search(TAG, template) else "all"}
    found = by_id(sft(NUMBERED, chat_template=template, **options))
    spell = chats.tokenizer().decode
    assert {at: spell(found[at][0]) for at in found if at in wanted} == {at: spell(wanted[at][0]) for at in wanted}
    assert {at: found[at] for at in wanted} == wanted


@pytest.mark.parametrize("name", [name for name in NAMES if re.search(TAG, (TEMPLATES / f"{name}.jinja").read_text())])
def test_masks_are_the_same_without_the_tags(sft, learnt, name):
    template = (TEMPLATES / f"{name}.jinja").read_text()
    wanted = expected(chats.tokenizer(), template, NUMBERED)
    wanted = {at: pair for at, pair in wanted.items() if any(label != -100 for label in pair[1][1:])}
    found = by_id(sft(NUMBERED, chat_template=without_tags(template), columns=["id"], on_bad_row="skip"))
    assert {at: found[at][0] for at in found if at in wanted} == {at: wanted[at][0] for at in wanted if at in found}
    assert {list(ROWS)[at] for at in wanted if at not in found} == REWRITES.get(name, set())
    different = [at for at in wanted if at in found and found[at] != wanted[at]]
    assert OWN_CONVENTION.match(name) or {list(ROWS)[at] for at in different} == OWN_CONVENTION_IN.get(name, set())
    for at in different:
        for turn in NUMBERED[at]["messages"]:
            if word := re.search(r"\w{3,}", turn["content"] or ""):
                assert (word[0] in learnt(found[at][1])) == (turn["role"] == "assistant"), turn


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base", "google-t5/t5-small"]
)
def test_real_tokenizers_mark_the_same_tokens(sft, real_tokenizer, name):
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(real_tokenizer(name), bos_token="<s>")
    rows = [row for row in NUMBERED if "tools" not in row] + chats.conversations(30)[len(NUMBERED) :]
    # The second's turns start and end within tokens.
    glued = "{% for m in messages %}{{ m.role }}: {% generation %}{{ m.content }} {% endgeneration %}s{% endfor %}"
    for template in [(TEMPLATES / "smollm2_training.jinja").read_text(), glued]:
        found = sft(rows, tokenizer=reference, chat_template=template, columns=["id"])
        assert by_id(found) == expected(reference, template, rows)


def test_a_rewritten_turn_is_refused_with_its_line(sft, learnt):
    template = CHATML.replace("{{ m.content }}", "{{ m.content if loop.last else m.content[:2] }}")
    rows = [{"messages": [user("Hi")]}, ROWS["several turns"]]
    with pytest.raises(shardfeed.UnreadableError, match=r"line 2: cannot tell which tokens(.|\n)*generation"):
        sft(rows, chat_template=template)


def test_a_users_angle_bracket_is_no_marker(sft, learnt):
    template = (
        "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    (row,) = sft([{"messages": [user("is a < b, or x<y"), assistant("Yes")]}], chat_template=template)
    assert learnt(row["labels"]) == "\nYes</s>"


@pytest.mark.parametrize("name", ["llama3_1_v2", "gemma4_v6", "deepseekv3_v2"])
def test_a_chat_may_open_with_the_assistant(sft, learnt, name):
    rows = [{"messages": [assistant("Welcome"), user("Question"), assistant("Answer")]}]
    text = learnt(sft(rows, chat_template=TEMPLATES / f"{name}.jinja")[0]["labels"])
    assert re.fullmatch(r"Welcome\S+\s*Answer\S+\s*", text)


def test_a_chat_of_many_turns_is_not_taken_for_a_loop(sft, learnt):
    (row,) = sft([{"messages": [user("hi"), assistant("yo")] * 500}], chat_template=TEMPLATES / "gemma4_training.jinja")
    assert learnt(row["labels"]).count("yo") == 500


def test_the_last_turn_alone(sft, learnt):
    for name in ("qwen3", "qwen3_training"):
        (row,) = sft([ROWS["earlier reasoning"]], chat_template=TEMPLATES / f"{name}.jinja", loss_on="last")
        assert learnt(row["labels"]) == "<think>\nSo.\n</think>\n\nDone<|im_end|>\n"


def test_the_date_is_pinned_and_can_be_set(sft):
    template = "{{ strftime_now('%d %b %Y') }}" + CHATML
    for variables, date in [(None, "26 Jul 2024"), ({"today": "2026-01-31"}, "31 Jan 2026")]:
        (row,) = sft([ROWS["one turn"]], chat_template=template, chat_template_kwargs=variables)
        assert chats.tokenizer().decode(row["input_ids"]).startswith(date)


@pytest.mark.parametrize("as_files", [True, False])
def test_rows_with_tools_take_the_template_for_them(sft, tmp_path, as_files):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=chats.tokenizer().backend_tokenizer)
    tokenizer.chat_template = {"default": CHATML, "tool_use": "{{ tools | tojson(indent=2) }}" + CHATML}
    tokenizer.save_pretrained(tmp_path / "two", save_jinja_files=as_files)
    rows = [ROWS["one turn"], ROWS["a call"], ROWS["one turn"] | {"tools": []}]
    wanted = [tokenizer.apply_chat_template(row["messages"], row.get("tools") or None)["input_ids"] for row in rows]
    for given in (tmp_path / "two", tokenizer):
        assert [row["input_ids"] for row in sft(rows, tokenizer=given)] == wanted


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('No ' + messages[0].content) }}", "fails: No Hi"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "loops or grows"),
        ("{% set n = namespace(s='x') %}{% for a in range(64) %}{% set n.s = n.s + n.s %}{% endfor %}", "grows"),
        ("{{ (['x' * 999999] * 999999) | tojson }}", "loops or grows"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
    ],
)
def test_a_template_that_fails_names_the_row(sft, template, cause):
    template = "{% if messages[0].content == 'Hi' %}" + template + "{% endif %}" + CHATML
    with pytest.raises(shardfeed.UnreadableError, match=f"line 2: the chat template .*{cause}"):
        sft([{"messages": [user("Fine"), assistant("Yes")]}, ROWS["one turn"]], chat_template=template)


@pytest.mark.parametrize("template", ["{% include 'FILE' %}", "{% extends 'FILE' %}", "{% import 'FILE' as it %}"])
def test_a_template_reads_no_file(sft, save, template):
    with pytest.raises(shardfeed.UsageError, match="the chat template is not valid"):
        sft([ROWS["one turn"]], chat_template=template.replace("FILE", str(save([]))))
