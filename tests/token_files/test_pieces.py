"""A large file is cut into shards, which are fetched, pinned and checked one by one."""

import json
import os

import numpy as np
import pytest
from daemon.conftest import Daemon
from fetch.test_peers import Cluster
from support.cache import blobs, flip_byte, tables
from support.data import sha256, shards, sums, write, write_all
from support.servers import ALWAYS

import shardfeed
from token_files.corpus import EOS, documents
from token_files.reading import files, joined, rows

DOCUMENTS = documents()
CUT = ["--shard-size", 3000]


@pytest.fixture
def url(copy, origin):
    copy("megatron", origin.root)
    return f"{origin.url}/corpus.bin"


def span(text):
    return slice(*map(int, text.split("..")))


def test_a_manifest_pins_each_piece_by_its_own_bytes(cli, written):
    folder = written / "megatron"
    manifest = cli.prefetch(folder, *CUT)
    assert (manifest["version"], manifest["file_format"], manifest["shard_size"]) == (2, "megatron", 3000)
    assert len(files(manifest)) >= 8
    first_row = 0
    for file in files(manifest):
        piece = file["piece"]
        index = (folder / piece["index"]["file"]).read_bytes()
        content = b"".join(index[span(text)] for text in piece["index"]["bytes"])
        content += (folder / piece["file"]).read_bytes()[span(piece["bytes"])]
        assert (file["size"], file["sha256"]) == (len(content), sha256(content))
        assert file["size"] <= 4508
        assert piece["first_row"] == first_row
        first_row += file["rows"]
    assert first_row == len(DOCUMENTS)


def test_every_node_and_place_has_the_same_pieces(cli, written, url, tmp_path):
    def pieces(source, cache):
        manifest = cli.prefetch(source, *CUT, "--cache-dir", tmp_path / cache)
        return [{key: value for key, value in file.items() if key != "url"} for file in files(manifest)]

    assert pieces(url, "a") == pieces(written / "megatron", "b")


def test_the_cuts_stay_where_saved_states_have_them(cli, written):
    def starts(name, *options):
        manifest = cli.prefetch(written / name, "--shard-size", 9000, *options)
        return [span(file["piece"]["bytes"]).start for file in files(manifest)]

    assert starts("megatron") == [0, 7624, 12438, 20430]
    assert starts("datatrove") == [0, 7624, 12438, 20430]
    assert starts("olmo", "--token-dtype", "uint32") == [0, 9048, 18100, 27148, 37748, 46768]
    assert starts("olmo", "--token-dtype", "uint32", "--eos-id", EOS) == [0, 9048, 18100, 27020, 37748, 45032]


def test_a_piece_of_a_terabyte_comes_without_the_rest(cli, tmp_path, cache_dir):
    source = write(tmp_path / "a.bin", np.arange(1000, dtype=np.uint16).tobytes())
    os.truncate(source, 1 << 40)
    options = ["--token-dtype", "uint16", "--shard-size", "4MiB"]
    (first,) = files(cli.prefetch(source, *options, "--max-shards", 1))
    assert (first["size"], first["tokens"], first["largest_id"]) == (4 << 20, 2 << 20, 999)
    assert not blobs(cache_dir)


def test_parts_fetch_their_own_ranges_and_together_all(cli, origin, tmp_path):
    ids = np.array(joined(documents(20_000)), np.uint16)
    url = origin.put("a.bin", ids.tobytes())
    options = {"token_dtype": "uint16", "eos_id": EOS, "shard_size": 150_000}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    cli("prefetch", url, *flags, "--part", "0/4")
    assert origin.bytes_sent() < 0.45 * ids.nbytes
    for part in (1, 2, 3):
        cli("prefetch", url, *flags, "--part", f"{part}/4")
    origin.stop()
    assert joined(rows(url, offline=True, **options)) == ids.tolist()


def test_windows_read_a_file_that_is_larger_than_the_cache(origin, cache_dir):
    ids = np.arange(8 << 20, dtype=np.uint32)
    options = {"token_dtype": "uint32", "shard_size": "1MiB", "cache_limit": "12MiB", "seq_len": 1024, "batch_size": 64}
    url = origin.put("a.bin", ids.tobytes())
    with shardfeed.Loader(url, shuffle=shardfeed.Windowed(2), format="numpy", **options) as loader:
        firsts = np.concatenate([batch["input_ids"][:, 0] for batch in loader])
    assert sum(path.stat().st_size for path in blobs(cache_dir) + tables(cache_dir)) <= 12 << 20
    assert sorted(firsts) == ids[::1024].tolist() != firsts.tolist()


def test_a_manifest_opens_offline_and_on_a_cold_node_from_a_mirror(cli, url, origin, written, tmp_path):
    cli("prefetch", url, *CUT, "-o", "pinned.json")
    origin.stop()
    pinned = tmp_path / "pinned.json"
    assert rows(pinned, offline=True, file_format="megatron", token_column="input_ids", shard_size=3000) == DOCUMENTS
    assert rows(pinned, mirror=written / "megatron", cache_dir=tmp_path / "cold") == DOCUMENTS
    for name, value in {"shard_size": 4000, "file_format": "tokens", "token_column": "ids"}.items():
        with pytest.raises(shardfeed.UsageError, match=f"{name} is .* here, and the manifest has"):
            rows(pinned, **{name: value})


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("changed", ["corpus.bin", "corpus.idx"])
def test_a_piece_that_has_changed_since_it_was_pinned_is_refused(cli, url, origin, tmp_path, changed, is_local):
    cli("prefetch", origin.root if is_local else url, *CUT, "-o", "pinned.json")
    flip_byte(origin.root / changed)
    with pytest.raises(shardfeed.IntegrityError, match="checksum mismatch"):
        rows(tmp_path / "pinned.json", cache_dir=tmp_path / "cold", retries=0)
    os.truncate(origin.root / changed, 2000)
    with pytest.raises(shardfeed.Error, match=r"corpus\.(bin|idx)"):
        rows(tmp_path / "pinned.json", cache_dir=tmp_path / "colder", retries=0)


def test_a_file_that_changes_after_it_was_cut_is_refused_until_it_is_listed_again(cli, url, origin, copy):
    cli("prefetch", url, *CUT, "--max-shards", 1)
    copy("megatron-sentences", origin.root)
    with pytest.raises(shardfeed.IntegrityError, match="has changed since it was listed"):
        rows(url, shard_size=3000)
    cli("prefetch", url, *CUT)
    assert rows(url, shard_size=3000) == DOCUMENTS


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("ignore_range", {"times": ALWAYS}),
        ("short_range", {"skip": 4, "times": 4}),
        ("cut", {"after": 100, "skip": 4, "times": 3}),
        ("status", {"code": 503, "skip": 4, "times": 3}),
    ],
)
def test_pieces_come_whole_from_a_poor_server(url, origin, kind, fields):
    origin.fault(kind, **fields)
    assert rows(url, shard_size=9000) == DOCUMENTS
    assert any(request.faulted for request in origin.requests())


@pytest.mark.parametrize("is_local", [False, True])
def test_verify_names_the_damaged_piece(cli, url, origin, cache_dir, is_local):
    cli("prefetch", origin.root if is_local else url, *CUT, "-o", "pinned.json")
    cli("verify", "pinned.json")
    first = files(json.loads((cli.cwd / "pinned.json").read_text()))[0]
    flip_byte(origin.root / "corpus.bin" if is_local else cache_dir / "blobs-v1" / first["sha256"], 0)
    found = cli("verify", "pinned.json", code=4)
    assert "corpus.bin#00000" in found.stdout + found.stderr
    assert "corpus.bin#00001" not in found.stdout + found.stderr
    if not is_local:
        cli("verify", "pinned.json", "--repair")
        cli("verify", "pinned.json")


def test_inspect_counts_and_whole_files_are_refused(cli, written):
    folder = written / "megatron"
    assert f"{len(joined(DOCUMENTS))}" in cli("inspect", folder, *CUT, "--json").stdout
    assert "read in pieces" in cli("prefetch", folder, "--export", "out", code=2).stderr
    write(cli.cwd / "sums", sums({"corpus.bin": (folder / "corpus.bin").read_bytes()}))
    assert "of whole files" in cli("prefetch", folder, "--checksums", "sums", code=2).stderr


def test_a_manifest_s_piece_cannot_name_another_folder(cli, written, tmp_path):
    manifest = cli.prefetch(written / "megatron")
    files(manifest)[0]["piece"]["index"]["file"] = "../datatrove/corpus.ds.index"
    with pytest.raises(shardfeed.Error, match="not a safe file name"):
        rows(write(tmp_path / "pinned.json", json.dumps(manifest)))


def test_a_daemon_serves_pieces_with_its_options_pinned(cli, url, tmp_path):
    socket = Daemon(cli, tmp_path / "socket", url, *CUT, "--eos-id", EOS).socket
    assert rows(None, socket=socket) == DOCUMENTS
    assert rows(url, socket=socket, file_format="megatron", eos_id=EOS, shard_size=3000) == DOCUMENTS
    for name, value in {"shard_size": 4000, "file_format": "tokens", "eos_id": 2, "max_length": 5}.items():
        with pytest.raises(shardfeed.UsageError, match=f"{name} is .* here, and the daemon has"):
            rows(None, socket=socket, **{name: value})


def test_peers_fetch_each_piece_from_the_origin_once(cli, origin, dead_url, tmp_path):
    content = np.arange(1 << 20, dtype=np.uint32).tobytes()
    write_all(origin.root, {"a.bin": content})
    options = ["--token-dtype", "uint32", "--shard-size", "256KiB"]
    cluster = Cluster(cli, f"{origin.url}/a.bin", int(dead_url.rpartition(":")[2]))
    for node in range(2):
        cluster.start(node, 2, *options)
    cluster.assert_has(range(2), {at: content[at : at + (256 << 10)] for at in range(0, len(content), 256 << 10)})
    assert origin.bytes_sent() < 1.1 * len(content)


def test_an_index_that_cannot_be_reached_is_not_taken_for_none(url, origin):
    origin.fault("status", code=503, path=".idx", times=ALWAYS)
    with pytest.raises(shardfeed.SourceError, match=r"corpus\.idx.*503"):
        rows(url, token_dtype="uint16", retries=0)


def test_a_client_s_tokenizer_leaves_the_daemon_s_documents_as_they_are(cli, words, tmp_path):
    source = write(tmp_path / "a.bin", np.array([2, 3, 9, 4, EOS, 9], np.uint16).tobytes())
    socket = Daemon(cli, tmp_path / "socket", source, "--token-dtype", "uint16", "--eos-id", 9).socket
    for options in ({}, {"eos_id": 9}):
        assert rows(None, socket=socket, tokenizer=words, **options) == [[2, 3, 9], [4, EOS, 9]]


def test_pieces_can_be_copied_and_listed_from_a_mirror(written, cache_dir, dead_url):
    assert rows(written / "megatron", copy=True, shard_size=9000) == DOCUMENTS
    assert len(blobs(cache_dir)) == 4
    assert rows(f"{dead_url}/corpus.bin", mirror=written / "megatron", shard_size=5000) == DOCUMENTS


def test_each_signed_url_keeps_its_signature_and_none_is_recorded(cli, url, origin):
    manifest = cli.prefetch(f"{url}?X-Amz-Signature=first", f"{url[:-3]}idx?X-Amz-Signature=second", *CUT)
    assert {(request.path[-3:], request.target.rpartition("=")[2]) for request in origin.requests()} == {
        ("bin", "first"),
        ("idx", "second"),
    }
    assert "=first" not in json.dumps(manifest) and "=second" not in json.dumps(manifest)


@pytest.mark.filterwarnings("ignore:packing leaves")
def test_pieces_stream_beside_text_and_trace_names_the_whole_files_rows(origin, tmp_path, words):
    documents = [[2 + (at + step) % 12 for step in range(at % 40)] + [1] for at in range(3000)]
    url = origin.put("train.bin", np.concatenate(documents).astype(np.uint16).tobytes())
    stored = shardfeed.Source(url, token_dtype="uint16", shard_size="8KB")
    mix = shardfeed.Mix({stored: 1, write_all(tmp_path / "text", shards(4)): 1})
    options = {"tokenizer": words, "seq_len": 16, "batch_size": 8, "format": "numpy"}
    with shardfeed.Loader(mix, shuffle=shardfeed.Streamed(2, 2), **options) as loader:
        for step, batch in zip(range(20), loader, strict=False):
            traced = [(row, ids) for row, ids in zip(loader.trace(step), batch["input_ids"], strict=True)]
            own = [(row["documents"], ids.tolist()) for row, ids in traced if row["source"] == 0]
            assert len(own) == 4
            for places, ids in own:
                assert {place["file"] for place in places} == {"train.bin"}
                assert [id for it in places for id in documents[it["row"]][it["start"] : it["end"]]] == ids
