"""Ids equal those of transformers, for real tokenizers and for pipelines of every shape."""

import random
from pydoc_data.topics import topics

import pytest
import tokenizers
import transformers
from support import REPO
from support.data import jsonl, read_rows, write
from tokenizers import Regex, models, normalizers, pre_tokenizers, processors, trainers

NAMES = ["openai-community/gpt2", "FacebookAI/roberta-base", "google-bert/bert-base-uncased", "google-t5/t5-small"]
NAMES += ["HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/xlm-roberta-base"]
SPECIALS = ["<|endoftext|>", "<s>", "</s>", "<mask>", "<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]", "<extra_id_0>"]
AWKWARD = [
    *(
        "",
        " ",
        "\n",
        "  two  spaces  ",
        "tab\tand\r\nline\n\n\n",
        "\x00 nul \x7f \x1b[0m",
        # SmolLM2 has no token for these bytes.
        "th\x04e \x1d\x1d \U00040000s",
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
    if "SmolLM2" in name:
        # AutoTokenizer takes it for GPT-2, and drops the file's splitting of digits.
        reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    data = write(tmp_path / "a.jsonl", jsonl({"text": text} for text in documents))
    rows = read_rows(data, tokenizer=folder)
    for text, row, expected in zip(documents, rows, reference(documents)["input_ids"], strict=True):
        assert list(row["input_ids"]) == expected, repr(text[:200])
    assert cli.prefetch(data, "--tokenizer", folder)["tokenizer"].get("eos_id") == reference.eos_token_id


@pytest.mark.parametrize("name", NAMES)
def test_a_name_a_folder_a_file_and_a_live_object_agree(hub, cli, tmp_path, real_tokenizer, name):
    folder, documents = real_tokenizer(name), ["One café, 数据.", "<s> two  </s>"]
    live = transformers.AutoTokenizer.from_pretrained(folder)
    eos = live.eos_token_id if live.eos_token else 7
    expected = [token for ids in live(documents)["input_ids"] for token in (ids if ids[-1] == eos else [*ids, eos])]
    hub.upload("org/model", folder, kind="models")
    data = write(tmp_path / "a.jsonl", jsonl({"text": text} for text in documents))
    cli.start("serve", "--socket", tmp_path / "s", "--cache-dir", tmp_path / "daemon")
    cli("wait", "--socket", tmp_path / "s")
    options = {"seq_len": len(expected)} | ({} if live.eos_token else {"eos_id": eos})
    for socket in (None, tmp_path / "s"):
        for tokenizer in ("org/model", folder, folder / "tokenizer.json", live):
            assert read_rows(data, tokenizer=tokenizer, socket=socket, **options) == [{"input_ids": expected}]


NORMALIZERS = [
    None,
    normalizers.NFC(),
    normalizers.BertNormalizer(),
    normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]),
    normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
    normalizers.Sequence([normalizers.Strip(), normalizers.Replace(Regex(r"\s+"), " ")]),
]
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
PRE_TOKENIZERS = [
    [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    [pre_tokenizers.ByteLevel(add_prefix_space=True)],
    [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
    [pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.Digits()],
    [pre_tokenizers.Split(Regex(r"[\p{L}\p{M}]+|\p{N}{1,2}|\s+(?!\S)"), "isolated"), BYTES],
    [pre_tokenizers.Split(Regex(r"\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"), "removed", invert=True), BYTES],
    [pre_tokenizers.BertPreTokenizer()],
    [pre_tokenizers.Whitespace(), pre_tokenizers.Punctuation()],
    [pre_tokenizers.Metaspace(prepend_scheme="first")],
    [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()],
    [pre_tokenizers.UnicodeScripts(), pre_tokenizers.CharDelimiterSplit(" ")],
]
POST_PROCESSORS = [
    None,
    processors.ByteLevel(),
    processors.BertProcessing(("</s>", 2), ("<s>", 1)),
    processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
    processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)]),
]


def trained(seed):
    """Every pair of a model and a pre-tokenizer comes once in 44 seeds."""
    rng, options = random.Random(seed), {"vocab_size": 600, "special_tokens": ["<unk>", "<s>", "</s>"]}
    options["show_progress"] = False
    model, trainer = [
        (models.BPE(unk_token=rng.choice(["<unk>", None]), fuse_unk=seed % 8 == 0), trainers.BpeTrainer(**options)),
        (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)),
        (models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options)),
        (models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(**options)),
    ][seed % 4]
    tokenizer, steps = tokenizers.Tokenizer(model), PRE_TOKENIZERS[seed % len(PRE_TOKENIZERS)]
    tokenizer.normalizer, tokenizer.post_processor = rng.choice(NORMALIZERS), rng.choice(POST_PROCESSORS)
    tokenizer.pre_tokenizer = steps[0] if len(steps) == 1 else pre_tokenizers.Sequence(steps)
    tokenizer.train_from_iterator([*(REPO / "LICENSE").read_text().splitlines(), *AWKWARD[:16]], trainer)
    tokenizer.add_tokens([tokenizers.AddedToken("<mask>", lstrip=rng.random() < 0.5, rstrip=rng.random() < 0.5)])
    return tokenizer


@pytest.mark.parametrize("seed", range(44))
def test_a_pipeline_of_any_shape_gives_the_ids_of_transformers(tmp_path, seed):
    transformers.PreTrainedTokenizerFast(tokenizer_object=trained(seed)).save_pretrained(tmp_path / "tokenizer")
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path / "tokenizer")
    documents = [text[:2000] for text in random.Random(seed).sample(texts(), 300) + AWKWARD]
    data = write(tmp_path / "a.jsonl", jsonl({"text": text} for text in documents))
    rows = read_rows(data, tokenizer=tmp_path / "tokenizer")
    for text, row, expected in zip(documents, rows, reference(documents)["input_ids"], strict=True):
        assert list(row["input_ids"]) == expected, repr(text[:200])


def test_a_live_tokenizer_gives_its_added_tokens_and_ignores_its_truncation(tmp_path, real_tokenizer):
    live = transformers.AutoTokenizer.from_pretrained(real_tokenizer(NAMES[0]))
    live.add_special_tokens({"pad_token": "<pad>", "eos_token": "<end>"})
    documents = ["one <pad> two three four five six", "seven"]
    expected = [token for ids in live(documents)["input_ids"] for token in (*ids, live.eos_token_id)]
    live(documents, truncation=True, padding="max_length", max_length=3)
    data = write(tmp_path / "a.jsonl", jsonl({"text": text} for text in documents))
    assert read_rows(data, tokenizer=live, seq_len=len(expected)) == [{"input_ids": expected}]
