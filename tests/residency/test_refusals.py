"""A refusal for lack of room comes first, costs nothing, and names a size that is enough."""

import re

import pytest
from support import MIB
from support.cache import tables
from support.data import bulky_rows, gz, jsonl

import shardfeed

UNEVEN = [MIB // 4, 2 * MIB, MIB // 2, MIB, 3 * MIB, MIB // 4]
ROWS = sum(size // 4096 for size in UNEVEN)


def size_named(message):
    return re.search(r"at least ([\d.]+ \w+) is needed", message)[1]


def loader(source, **options):
    return shardfeed.Loader(source, batch_size=64, format="numpy", **options)


@pytest.mark.parametrize("remote", [False, True])
def test_prefetch_fits_in_the_size_that_it_named(cli, dataset, origin, remote):
    for at, size in enumerate(UNEVEN):
        origin.put(f"{at}.jsonl.gz", gz(jsonl(bulky_rows(size, at))))
    source = origin.url + "/{0..5}.jsonl.gz" if remote else dataset("local", UNEVEN)
    refusal = cli("prefetch", source, "--cache-limit", "4MiB", code=7).stderr
    cli("prefetch", source, "--cache-limit", size_named(refusal))


@pytest.mark.parametrize("shuffle", [True, False, shardfeed.Windowed(shards=2)], ids=["global", "file", "windowed"])
def test_a_loader_fits_in_the_size_that_it_named(counted, limited, shuffle, caplog):
    manifest = counted("uneven", UNEVEN)
    with (
        loader(manifest, shuffle=shuffle, **limited("256KiB")) as first,
        pytest.raises(shardfeed.NoSpaceError) as error,
    ):
        next(iter(first))
    with loader(manifest, shuffle=shuffle, **limited(size_named(str(error.value)))) as second:
        assert sum(len(batch["id"]) for batch in second) == ROWS
    assert "stay in memory" not in caplog.text


def test_a_mix_is_weighed_as_a_whole(counted, limited):
    mix = shardfeed.Mix({counted(name, [MIB] * 4): 1 for name in "abc"})
    with loader(mix, shuffle=True, **limited("8MiB")) as first, pytest.raises(shardfeed.NoSpaceError) as error:
        next(iter(first))
    with loader(mix, shuffle=True, **limited(size_named(str(error.value)))) as second:
        assert sum(len(batch["id"]) for batch in second) == 12 * 256


def test_a_refusal_evicts_nothing(cli, dataset, cache_dir, monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE_LIMIT", "10MiB")
    cli("prefetch", dataset("idle", [MIB] * 2))
    with loader(dataset("busy", [MIB] * 6), shuffle=True) as busy:
        list(busy)
        before = tables(cache_dir)
        assert "beside the tables in use" in cli("prefetch", dataset("big", [5 * MIB]), code=7).stderr
        assert len(before) == 8
        assert tables(cache_dir) == before


def test_records_of_earlier_jobs_make_way(cli, dataset):
    for job in range(8):
        cli("prefetch", dataset(f"job{job}", [4096] * 30), "--cache-limit", "1MiB")
