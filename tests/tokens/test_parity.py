"""Ids equal those of `AutoTokenizer`, for byte-level BPE, WordPiece and Unigram."""

import random
from pydoc_data.topics import topics

import pytest
import transformers
from support import REPO
from support.data import jsonl, read_rows, write

NAMES = ["openai-community/gpt2", "FacebookAI/roberta-base", "google-bert/bert-base-uncased", "google-t5/t5-small"]
SPECIALS = ["<|endoftext|>", "<s>", "</s>", "<mask>", "<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]", "<extra_id_0>"]
AWKWARD = [
    *(
        "",
        " ",
        "\n",
        "  two  spaces  ",
        "tab\tand\r\nline\n\n\n",
        "\x00 nul \x7f \x1b[0m",
        "\ufeffmark\u200b\u00a0\u2028",
    ),
    *(
        "😀",
        "👨‍👩‍👧‍👦 🇯🇵 👍🏽",
        "数据加载器はとても速い。한국어",
        "مرحبا שלום नमस्ते สวัสดี",
        "é e\u0301 ﬁ ① ｆｕｌｌ İı ß ΟΔΟΣ",
    ),
    *("don't I'LL we've 'tis", "1234567890 3.14e-10 ١٢٣", "▁under ##piece Ġspace", "\U0010ffff\ufffd"),
    *("a" * 20_000, "pneumono" * 2000, " " * 3000 + "x", "!?" * 3000, "數" * 3000, "-" * 16),
    *(pattern.format(special) for special in SPECIALS for pattern in ("{}", "a {} b", "a{}", "{0}{0}b")),
]


def texts():
    """Real prose, the awkward strings, and seeded jumbles of their pieces."""
    prose = [*topics.values(), *(REPO / "LICENSE").read_text().split("\n\n")]
    pieces, rng = [*SPECIALS, *"".join(AWKWARD[:16]), "the", " word", "  "], random.Random(0)
    return prose + AWKWARD + ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(2000)]


@pytest.mark.parametrize("name", NAMES)
def test_ids_and_eos_equal_those_of_autotokenizer(cli, tmp_path, real_tokenizer, name):
    folder, documents = real_tokenizer(name), texts()
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    data = write(tmp_path / "a.jsonl", jsonl({"text": text} for text in documents))
    rows = read_rows(data, tokenizer=folder)
    for text, row, expected in zip(documents, rows, reference(documents)["input_ids"], strict=True):
        assert list(row["input_ids"]) == expected, repr(text[:200])
    assert cli.prefetch(data, "--tokenizer", folder)["tokenizer"].get("eos_id") == reference.eos_token_id


def test_a_live_tokenizer_gives_its_added_tokens_and_ignores_its_truncation(tmp_path, real_tokenizer):
    live = transformers.AutoTokenizer.from_pretrained(real_tokenizer(NAMES[0]))
    live.add_special_tokens({"pad_token": "<pad>", "eos_token": "<end>"})
    documents = ["one <pad> two three four five six", "seven"]
    expected = [token for ids in live(documents)["input_ids"] for token in (*ids, live.eos_token_id)]
    live(documents, truncation=True, padding="max_length", max_length=3)
    data = write(tmp_path / "a.jsonl", jsonl({"text": text} for text in documents))
    assert read_rows(data, tokenizer=live, seq_len=len(expected)) == [{"input_ids": expected}]
