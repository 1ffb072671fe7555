"""MDS as `MDSWriter` writes it."""

import contextlib
import json

import numpy as np
import pytest
from support.data import read_rows, write

import shardfeed
from token_files.corpus import documents, mds_sample, picture
from token_files.reading import batches, files, rows
from token_files.test_damage import refused


def plain(value):
    if isinstance(value, np.ndarray | list):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def samples(source, **options):
    all = batches(source, **options)
    return [{name: plain(batch[name][at]) for name in batch} for batch in all for at in range(len(batch["int"]))]


EXPECTED = [{name: plain(value) for name, value in mds_sample(number).items()} for number in range(300)]


def edit_index(folder, edit):
    index = json.loads((folder / "index.json").read_text())
    edit(index["shards"][1])
    write(folder / "index.json", json.dumps(index))


@pytest.mark.parametrize("compression", [None, "zstd:7", "gz", "bz2", "br:3", "snappy"])
def test_every_encoding_and_compression_gives_the_values_that_were_written(written, compression):
    assert samples(written / f"mds-{compression}") == EXPECTED


def test_numbers_keep_their_types_and_a_decimal_its_digits(written):
    (batch, *_) = batches(written / "mds-None")
    assert [batch[name].dtype.name for name in ("uint8", "float16", "int")] == ["uint8", "float16", "int64"]
    assert batch["tensor"].shape == (64, 2, 3)
    assert read_rows(written / "mds-decimal") == [{"price": "0.10"}]


def test_images_decode(written):
    transforms = {name: [shardfeed.DecodeImage(), shardfeed.CenterCrop((6, 8))] for name in ("pil", "png")}
    (batch,) = batches(written / "mds-images", transforms=transforms)
    for name in transforms:
        np.testing.assert_array_equal(batch[name], [picture(number).transpose(2, 0, 1) for number in range(4)])


@pytest.mark.parametrize("named", ["data", "data/", "data/index.json"])
@pytest.mark.parametrize("file_format", [None, "mds"])
def test_a_folder_or_its_index_is_named_anywhere(copy, origin, bucket, named, file_format):
    folder = copy("mds-zstd:7", origin.root / "data")
    bucket.objects |= {f"data/{path.name}": path.read_bytes() for path in folder.iterdir()}
    for base in (origin.root, origin.url, "s3://bucket"):
        assert samples(f"{base}/{named}", file_format=file_format) == EXPECTED
    origin.stop()
    assert samples(f"{origin.url}/{named}", file_format=file_format, offline=True) == EXPECTED


def test_subfolders_are_splits_and_a_merged_index_counts_its_shards_once(cli, copy, tmp_path):
    shards = []
    for part in ("0", "1"):
        for shard in json.loads((copy("mds-None", tmp_path / "data/train" / part) / "index.json").read_text())[
            "shards"
        ]:
            shard["raw_data"]["basename"] = f"{part}/{shard['raw_data']['basename']}"
            shards.append(shard)
    write(tmp_path / "data/train/index.json", json.dumps({"shards": shards, "version": 2}))
    copy("mds-gz", tmp_path / "data/val")
    manifest = cli.prefetch(tmp_path / "data")
    assert {name: split["rows"] for name, split in manifest["splits"].items()} == {"train": 600, "validation": 300}
    assert manifest["version"] == 2
    pinned = write(tmp_path / "pinned.json", json.dumps(manifest))
    assert samples(pinned, offline=True, cache_dir=tmp_path / "cold") == EXPECTED * 2


def test_ids_come_from_an_array_or_from_its_bytes(written):
    assert rows(written / "mds-tokens", token_column="ids") == documents()
    assert rows(written / "mds-tokens", token_column="raw", token_dtype="int64") == documents()
    refused(written / "mds-tokens", "column `raw`", "--token-dtype", token_column="raw")


def test_a_pickled_column_is_refused_and_the_others_can_be_read(written):
    refused(written / "mds-pickled", "column `object` of `shard.00000.mds` is pickled")
    assert read_rows(written / "mds-pickled", columns=["id"]) == [{"id": 3}]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda shard: shard.update(samples=1), "`shard.00001.mds` does not match its index.json"),
        (lambda shard: shard["raw_data"].update(bytes=5), "`shard.00001.mds` does not match `index.json`"),
        (lambda shard: shard["raw_data"].update(basename="../x.mds"), "not a safe file name"),
        (lambda shard: shard["raw_data"].update(basename="/etc/hostname"), "not a safe file name"),
        (lambda shard: shard["raw_data"].update(basename="gone.mds"), "gone.mds"),
        (lambda shard: shard.update(format="csv"), "not an index of MDS"),
        (lambda shard: shard.pop("raw_data"), "`index.json` is cut short or damaged"),
    ],
)
def test_an_index_that_does_not_fit_is_refused(copy, edit, cause):
    folder = copy("mds-None")
    edit_index(folder, edit)
    refused(folder, cause)


def test_the_index_s_digests_are_checked_and_a_cut_download_shows(cli, copy, origin):
    folder = copy("mds-tokens")
    shard = json.loads((folder / "index.json").read_text())["shards"][0]
    assert files(cli.prefetch(folder))[0]["sha256"] == shard["raw_data"]["hashes"]["sha256"]
    edit_index(folder, lambda shard: shard["raw_data"]["hashes"].update(sha256="0" * 64))
    refused(folder, "checksum mismatch", "shard.00001.mds")
    cut = copy("mds-None", origin.root) / "shard.00001.mds"
    write(cut, cut.read_bytes()[:-5])
    refused(f"{origin.url}/", "shard.00001.mds", "cut short", retries=0)


@pytest.mark.parametrize("compression", [None, "snappy", "br:3"])
def test_no_damage_to_a_shard_panics(copy, compression):
    shard = min(copy(f"mds-{compression}").glob("shard.*"))
    content = shard.read_bytes()
    rng = np.random.default_rng(0)
    errors = 0
    for at in [*range(12), *rng.integers(0, 4000, 50)]:
        write(shard, content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :])
        errors += 1
        with contextlib.suppress(shardfeed.UnreadableError):
            batches(shard.parent, max_shards=1, format="arrow")
            errors -= 1
    assert errors >= 12
