"""The second of two text columns has an option of its own."""

from support.data import jsonl, write

from token_files.reading import rows


def test_a_repeated_text_column_takes_the_last_and_a_pair_is_said_apart(cli, tmp_path, words):
    source = write(tmp_path / "a.jsonl", jsonl([{"a": "one", "b": "two three"}]))
    last = cli.prefetch(source, "--tokenizer", words, "--text-column", "a", "--text-column", "b")["tokenizer"]
    assert (last["text_column"], last.get("text_pair")) == ("b", None)
    cli("prefetch", source, "--tokenizer", words, "--text-column", "a", "--text-pair", "b", "-o", "pair.json")
    pair = rows(source, tokenizer=words, text_column=["a", "b"])
    assert len(pair[0]) == 3
    assert pair == rows(tmp_path / "pair.json") == rows(tmp_path / "pair.json", text_column=["a", "b"])
