"""Each kind of token file gives the documents that were written, whole or cut."""

import numpy as np
import pytest
from support.data import jsonl, read_rows, write

import shardfeed
from token_files.corpus import EOS, WIDE, documents
from token_files.reading import files, joined, rows

NARROW, BROAD = documents(), documents(top=WIDE)
SIZES = pytest.mark.parametrize("shard_size", [None, 2000, 1])


def llm_c(docs, magic, version, dtype):
    header = np.zeros(256, np.int32)
    header[:3] = magic, version, len(joined(docs))
    return header.tobytes() + np.array(joined(docs), dtype).tobytes()


@SIZES
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("megatron", {}, NARROW),
        ("megatron-wide", {"file_format": "megatron"}, BROAD),
        ("megatron-sentences", {}, NARROW),
        ("megatron-unended", {}, NARROW),
        # It opens as a gzip file does.
        ("megatron-odd", {}, [[0x8B1F, 8], [], [5], [], []]),
        ("datatrove", {}, NARROW),
        ("datatrove-wide", {"file_format": "tokens"}, BROAD),
        ("olmo", {"token_dtype": "uint32"}, BROAD),
        ("olmo", {"file_format": "tokens", "token_dtype": "uint32", "eos_id": EOS}, BROAD),
    ],
)
def test_a_library_s_files_give_its_documents(written, name, options, expected, shard_size):
    assert rows(written / name, shard_size=shard_size, **options) == expected


@SIZES
@pytest.mark.parametrize(("header", "opener"), [((20240520, 1, np.uint16), 50256), ((20240801, 7, np.uint32), 128000)])
def test_llm_c_is_known_by_its_header_and_begins_each_document(tmp_path, header, opener, shard_size):
    # A shard starts within a document.
    docs = [[4, 5], *([opener, *doc] for doc in NARROW)]
    write(tmp_path / "data/fineweb_train_000001.bin", llm_c(docs, *header))
    write(tmp_path / "data/fineweb_val_000000.bin", llm_c(docs[:3], *header))
    assert rows(tmp_path / "data", shard_size=shard_size) == docs
    assert rows(tmp_path / "data", split="validation") == docs[:3]


@SIZES
def test_nanogpt_ends_documents_at_the_eos_that_is_given_or_the_tokenizer_s(tmp_path, words, shard_size):
    docs = [*NARROW, [3, 4]]
    write(tmp_path / "data/train.bin", np.array(joined(docs), np.uint16).tobytes())
    write(tmp_path / "data/meta.pkl", b"not read")
    write(tmp_path / "data/input.txt", "not read")
    options = {"token_dtype": "uint16", "shard_size": shard_size}
    assert rows(tmp_path / "data", eos_id=EOS, **options) == docs
    assert rows(tmp_path / "data", tokenizer=words, **options) == docs


def test_ids_with_no_documents_come_in_runs_and_pack_all_the_same(tmp_path):
    ids = np.random.default_rng(0).integers(0, 2**16, 1_200_000).astype(np.uint16)
    source = write(tmp_path / "ids", ids.tobytes())
    options = {"file_format": "tokens", "token_dtype": "uint16", "shard_size": "1MiB"}
    assert [len(row) for row in rows(source, **options)] == [65536] * 18 + [20352]
    assert joined(rows(source, seq_len=128, **options)) == ids.tolist()


def test_documents_that_span_blocks_stay_whole(tmp_path):
    docs = [[7] * length + [EOS] for length in (700_000, 3, 1_200_000, 0, 524_287)]
    source = write(tmp_path / "a.bin", np.array(joined(docs), np.uint16).tobytes())
    assert rows(source, token_dtype="uint16", eos_id=EOS) == docs


def test_a_numpy_header_is_read_and_not_taken_for_ids(tmp_path):
    np.save(tmp_path / "flat.npy", np.array(joined(BROAD), np.int64))
    np.save(tmp_path / "rows.npy", np.arange(600, dtype=np.uint16).reshape(100, 6))
    assert rows(tmp_path / "flat.npy", file_format="tokens", eos_id=EOS, shard_size=3000) == BROAD
    assert rows(tmp_path / "rows.npy", file_format="tokens", shard_size=100) == np.arange(600).reshape(100, 6).tolist()


@pytest.mark.parametrize("named", ["corpus.bin", "corpus.idx", "corpus", "corpus.*", ""])
def test_a_megatron_pair_has_many_names_here_and_in_a_bucket(written, bucket, named):
    bucket.objects |= {f"data/{path.name}": path.read_bytes() for path in (written / "megatron").iterdir()}
    assert rows(written / "megatron" / named) == NARROW
    assert rows(f"s3://bucket/data/{named}", shard_size=5000) == NARROW


@pytest.mark.parametrize("named", ["corpus.bin", "corpus.idx", "corpus", "corpus.{bin,idx}"])
@pytest.mark.parametrize("file_format", [None, "megatron"])
def test_a_megatron_pair_opens_over_http_and_then_offline(copy, origin, named, file_format):
    copy("megatron", origin.root)
    options = {"file_format": file_format, "shard_size": 5000}
    assert rows(f"{origin.url}/{named}", **options) == NARROW
    origin.stop()
    assert rows(f"{origin.url}/{named}", offline=True, **options) == NARROW


@pytest.mark.parametrize(("name", "file"), [("datatrove-wide", "corpus.ds"), ("olmo", "corpus.npy")])
def test_an_index_is_found_beside_a_url_and_on_the_hub(copy, written, origin, hub, name, file):
    copy(name, origin.root)
    hub.upload("org/tokens", written / name)
    options = {"token_dtype": "uint32" if name == "olmo" else None, "shard_size": 9000}
    for source in (f"{origin.url}/{file}", "hf://datasets/org/tokens", f"hf://datasets/org/tokens/{file}"):
        assert rows(source, **options) == BROAD


def test_token_files_change_nothing_that_a_source_of_other_files_lists(cli, copy, tmp_path):
    folder = tmp_path / "data"
    write(folder / "rows.jsonl", jsonl([{"id": 1}]))
    write(folder / "wiki.train.tokens", "words")
    before = cli.prefetch(folder)
    for name in ("megatron", "datatrove", "olmo"):
        copy(name, folder)
    assert cli.prefetch(folder) == before
    assert [file["name"] for file in files(cli.prefetch(folder, "--file-format", "megatron"))] == ["corpus.bin"]
    assert read_rows(write(tmp_path / "plain/index.json", jsonl([{"shards": 2}]))) == [{"shards": 2}]


def test_an_empty_pair_adds_nothing(copy, tmp_path):
    with pytest.raises(shardfeed.Error, match="no token is in"):
        rows(copy("megatron-empty", tmp_path / "data/a"))
    copy("megatron", tmp_path / "data/b")
    assert rows(tmp_path / "data") == NARROW
