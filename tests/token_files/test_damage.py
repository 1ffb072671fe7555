"""What is wrong with a token file is an error that names the file, the cause and the way out."""

import contextlib
import gzip

import numpy as np
import pytest
from support.data import write

import shardfeed
from token_files.corpus import EOS, documents
from token_files.reading import joined, rows
from token_files.test_formats import llm_c

SEQUENCES = len(documents())
LENGTHS, OFFSETS, BOUNDS = 34, 34 + 4 * SEQUENCES, 34 + 12 * SEQUENCES


def refused(source, *parts, **options):
    with pytest.raises(shardfeed.Error) as caught:
        rows(source, **options)
    for part in [*parts, "hint: "]:
        assert part in str(caught.value)


def put(at, value, size):
    return lambda content: content[:at] + value.to_bytes(size, "little", signed=True) + content[at + size :]


@pytest.mark.parametrize("shard_size", [None, 3000])
@pytest.mark.parametrize(
    ("name", "file", "edit", "cause"),
    [
        ("megatron", "corpus.bin", lambda content: content[:-2], "the index describes"),
        ("megatron", "corpus.bin", lambda content: content + b"\0\0", "the index describes"),
        ("megatron", "corpus.idx", lambda content: content[:-8], "its header promises"),
        ("megatron", "corpus.idx", lambda content: content[:20], "ends within its header"),
        ("megatron", "corpus.idx", put(9, 2, 8), "another version"),
        ("megatron", "corpus.idx", put(18, 2**62, 8), "its header promises"),
        ("megatron", "corpus.idx", put(LENGTHS + 40, 99, 4), "does not match its index"),
        ("megatron", "corpus.idx", put(LENGTHS + 40, -1, 4), "negative length"),
        ("megatron", "corpus.idx", put(OFFSETS + 80, 2, 8), "does not match its index"),
        ("megatron", "corpus.idx", put(BOUNDS + 80, 2, 8), "out of order"),
        ("megatron", "corpus.idx", put(BOUNDS + 8 * SEQUENCES, 5, 8), "do not cover"),
        ("datatrove", "corpus.ds", lambda content: content[:-2], "the index describes"),
        ("datatrove-wide", "corpus.ds", lambda content: content[: len(content) // 2], "the index describes"),
        ("datatrove", "corpus.ds.index", lambda content: content[:-3], "ends within an entry"),
        ("datatrove", "corpus.ds.index", lambda content: content[:-8], "the index describes"),
        ("datatrove", "corpus.ds.index", put(80, 1, 8), "out of order"),
        ("olmo", "corpus.npy", lambda content: content[:-4], "the index describes"),
        ("olmo", "corpus.npy", lambda content: content[:-1], "no whole number of uint32"),
        ("olmo", "corpus.csv.gz", lambda content: content[:-9], "does not match its index"),
        ("olmo", "corpus.csv.gz", lambda _: gzip.compress(b"0,5\n7,9\n"), "line 2"),
    ],
)
def test_a_cut_or_mismatched_index_is_refused(copy, name, file, edit, cause, shard_size):
    folder = copy(name)
    write(folder / file, edit((folder / file).read_bytes()))
    refused(folder, "`corpus.", cause, shard_size=shard_size, token_dtype="uint32" if name == "olmo" else None)


def test_no_change_to_an_index_panics_or_changes_the_ids(copy):
    folder = copy("megatron-sentences")
    index = (folder / "corpus.idx").read_bytes()
    rng = np.random.default_rng(0)
    for at in [*range(9, 34), *rng.integers(34, len(index), 80)]:
        write(folder / "corpus.idx", index[:at] + bytes([index[at] ^ 1 << rng.integers(8)]) + index[at + 1 :])
        with contextlib.suppress(shardfeed.UnreadableError):
            assert joined(rows(folder, shard_size=20_000)) == joined(documents())


def test_an_index_must_be_there_and_be_of_ids(copy, written):
    refused(written / "megatron-floats", "corpus.idx", "floats")
    refused(written / "megatron", "corpus.idx", "holds uint16", token_dtype="uint32")
    folder = copy("megatron")
    write(folder / "other.bin", b"ab")
    refused(folder, "other.bin", "no index `other.idx`")
    (folder / "corpus.bin").unlink()
    refused(folder / "corpus.idx", "corpus.bin", "No such file")


def test_bare_ids_need_their_type_and_a_header_must_hold(tmp_path):
    source = write(tmp_path / "a.bin", bytes(range(2, 9)))
    refused(source, "a.bin", "--token-dtype")
    refused(source, "a.bin", "does not say the type", file_format="tokens")
    refused(source, "a.bin", "no whole number of uint16", token_dtype="uint16")
    refused(write(tmp_path / "b.bin", llm_c(documents(), 20240520, 1, np.uint16)[:-2]), "b.bin", "header promises")
    refused(write(tmp_path / "c.bin.gz", gzip.compress(b"ab")), "c.bin.gz", "compressed", token_dtype="uint16")
    np.save(tmp_path / "d.npy", np.array([{1}], object))
    refused(tmp_path / "d.npy", "d.npy", "not a NumPy array of", file_format="tokens")


def test_a_file_with_no_eos_cannot_be_cut_at_one(tmp_path):
    source = tmp_path / "a.bin"
    with source.open("wb") as file:
        file.truncate(1 << 40)
    refused(source, "a.bin", f"no id is {EOS}", token_dtype="uint16", eos_id=EOS)
    refused(source, "a.bin", "limit of 1048576 pieces", token_dtype="uint16", shard_size=1000)


def test_a_negative_id_is_a_bad_row(written):
    refused(written / "megatron-negative", "`corpus.bin` row 2", "negative")
    assert rows(written / "megatron-negative", on_bad_row="skip") == [[2, 3], [5]]
