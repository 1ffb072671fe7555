"""Token tables: what is stored, when it is built, and how it is packed."""

import json

import pyarrow as pa
import pytest
from formats.tables import parquet
from support.cache import tables
from support.data import WORDS, documents, jsonl, read_rows, tokenizer_files, write, write_all

import shardfeed

EOS = 1


def ids(text):
    return [["<unk>", "</s>", *WORDS].index(word) for word in text.split()]


def packed(shards, seq_len, eos=EOS):
    """The rule, in plain Python."""
    rows = []
    for texts in shards:
        encoded = [tokens if tokens[-1:] == [eos] else [*tokens, eos] for tokens in map(ids, texts)]
        stream = [(token, at == 0) for tokens in encoded for at, token in enumerate(tokens)]
        for start in range(0, len(stream) - seq_len + 1, seq_len):
            piece, positions = stream[start : start + seq_len], []
            for _, is_first in piece:
                positions.append(0 if is_first or not positions else positions[-1] + 1)
            rows.append({"input_ids": [token for token, _ in piece], "position_ids": positions})
    return rows


def ragged(source, **options):
    return [list(row["input_ids"]) for row in read_rows(source, **options)]


def stored(cache_dir):
    return {path: path.stat().st_ino for path in tables(cache_dir)}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seq_len", [1, 7, 2048])
@pytest.mark.parametrize("shuffle", [False, True])
def test_packing_equals_the_rule(tmp_path, words, seq_len, shuffle):
    odd = ["", "the </s>", "</s> of", "row " * 5000]
    long = [row["text"] for row in documents(3000 if seq_len > 7 else 30, words=200)]
    texts = [odd + long, ["the"], [], odd[::-1]]
    data = write_all(
        tmp_path / "data", {f"{at}.jsonl": jsonl({"text": t} for t in part) for at, part in enumerate(texts)}
    )
    rows = read_rows(data, tokenizer=words, seq_len=seq_len, position_ids=True, index=True, shuffle=shuffle)
    assert sorted(rows, key=lambda row: row["index"]) == [
        {**row, "index": at} for at, row in enumerate(packed(texts, seq_len))
    ]


def test_without_seq_len_rows_are_the_documents_own_ids(tmp_path, words):
    texts = ["the of", "of </s>", "rank row"]
    data = write(tmp_path / "a.jsonl", jsonl({"id": at, "text": text} for at, text in enumerate(texts)))
    rows = read_rows(data, tokenizer=words / "tokenizer.json", columns=["id", "input_ids"])
    assert [(row["id"], list(row["input_ids"])) for row in rows] == list(enumerate(map(ids, texts)))


def test_eos_comes_from_the_option_and_packing_needs_one(data, words):
    texts = [[row["text"] for row in documents(50, start)] for start in (0, 50, 100)]
    assert read_rows(data, tokenizer=words, seq_len=21, position_ids=True, eos_id=0) == packed(texts, 21, eos=0)
    (words / "tokenizer_config.json").unlink()
    assert len(ragged(data, tokenizer=words)) == 150
    with pytest.raises(shardfeed.Error, match=r"eos.id"):
        read_rows(data, tokenizer=words, seq_len=21)


def test_a_shard_is_tokenised_once_for_its_data_and_tokenizer(cli, cache_dir, data, words):
    manifest = cli.prefetch(data, "--tokenizer", words)
    assert [file["tokens"] for file in manifest["splits"]["train"]["files"]] == [50 * 21] * 3
    first = stored(cache_dir)
    assert len(first) == 3 and not any("café".encode() in path.read_bytes() for path in first)

    moved = write_all(words.with_name("moved"), tokenizer_files())
    for seq_len in (None, 7, 21):
        read_rows(data, tokenizer=moved, seq_len=seq_len)
    assert stored(cache_dir) == first

    write(words / "tokenizer.json", tokenizer_files()["tokenizer.json"].replace(b'"the": 2', b'"other": 2'))
    assert not any(2 in row for row in ragged(data, tokenizer=words))
    assert len(stored(cache_dir)) == 6


@pytest.mark.parametrize(("largest", "kind"), [(65_535, "uint16"), (65_536, "uint32")])
def test_ids_are_stored_in_the_narrowest_type(cli, tmp_path, words, largest, kind):
    tokenizer = json.loads((words / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab.update({f"w{number}": number for number in range(len(vocab), largest + 1)})
    write(words / "tokenizer.json", json.dumps(tokenizer))
    data = write(tmp_path / "a.txt", f"the w{largest}")
    (column,) = cli.prefetch(data, "--tokenizer", words)["splits"]["train"]["schema"]
    assert column["fields"][0]["type"] == kind
    assert read_rows(data, tokenizer=words, seq_len=3) == [{"input_ids": [2, largest, EOS]}]


def test_every_format_can_be_tokenised(tmp_path, words):
    texts = ["the of", "rank café"]
    for name, content in {
        "a.csv": "n,body\n1,the of\n2,rank café\n",
        "a.json": json.dumps([{"body": text, "clash": at or "a"} for at, text in enumerate(texts)]),
        "a.parquet": parquet(pa.table({"body": pa.array(texts).dictionary_encode()})),
    }.items():
        assert ragged(write(tmp_path / name, content), tokenizer=words, text_column="body") == list(map(ids, texts))


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("a.jsonl", jsonl([{"text": "the"}, {"text": None}]), "line 2"),
        ("a.jsonl", jsonl([{"text": "the"}, {"text": 5}]), "line 2"),
        ("a.jsonl", jsonl([{"text": "the"}, {"body": "of"}]), "line 2"),
        ("a.parquet", parquet(pa.table({"text": ["the", None]})), "row 2"),
    ],
    ids=["null", "number", "absent", "parquet"],
)
def test_a_row_without_text_is_refused_or_skipped(tmp_path, words, name, content, place):
    data = write(tmp_path / name, content)
    with pytest.raises(shardfeed.UnreadableError, match=f"{name}` {place}"):
        ragged(data, tokenizer=words)
    assert ragged(data, tokenizer=words, on_bad_row="skip") == [[2]]


def test_a_wrong_text_column_lists_the_right_ones(cli, data, words):
    message = cli("prefetch", data, "--tokenizer", words, "--text-column", "body", code=6).stderr
    assert "id, text" in message and "--text-column" in message


@pytest.mark.parametrize(
    "content", ["{", "[]", "{}", '{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]}}']
)
def test_a_broken_tokenizer_is_refused(cli, data, words, content):
    write(words / "tokenizer.json", content)
    assert "tokenizer.json" in cli("prefetch", data, "--tokenizer", words, code=6).stderr


def test_a_null_text_is_called_null(tmp_path, words):
    with pytest.raises(shardfeed.UnreadableError, match=r"line 2.*null"):
        ragged(write(tmp_path / "a.jsonl", '{"text": "the"}\n{"text": null}\n'), tokenizer=words)


def test_the_text_may_be_in_a_nested_field(tmp_path, words):
    data = write(tmp_path / "a.jsonl", '{"meta": {"body": "the of"}}\n')
    assert ragged(data, tokenizer=words, text_column="meta.body") == [ids("the of")]
