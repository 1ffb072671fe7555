"""Files, folders and globs on this machine."""

import os

import pytest
from support.cache import blobs
from support.data import digests, files_of, shards, sums, write, write_all

FILES = shards(3)
ROW = '{"a": 1}\n'


@pytest.fixture
def folder(tmp_path):
    return write_all(tmp_path / "data", FILES)


def names(manifest):
    return {split: list(files_of(manifest, split)) for split in manifest["splits"]}


def test_local_files_are_hashed_in_place_and_never_changed_or_linked(cli, folder, cache_dir):
    def state():
        return [(meta.st_mode, meta.st_nlink, meta.st_mtime_ns) for meta in map(os.stat, sorted(folder.iterdir()))]

    before = state()
    assert files_of(cli.prefetch("data", "--export", "out")) == digests(FILES)
    cli("cache", "rm", "--all")
    assert (blobs(cache_dir), state()) == ([], before)


def test_copy_stages_files_so_that_the_manifest_outlives_them(cli, folder, cache_dir):
    cli("prefetch", folder, "--copy", "-o", "m.json")
    assert {blob.name for blob in blobs(cache_dir)} == set(digests(FILES).values())
    folder.rename(folder.with_name("gone"))
    cli("verify", "m.json")
    assert files_of(cli.prefetch("m.json", "--offline")) == digests(FILES)


@pytest.mark.parametrize("options", [[], ["--copy"]])
def test_a_changed_file_is_noticed_even_with_its_size_and_time_kept(cli, tmp_path, options):
    path = write(tmp_path / "rows.jsonl", ROW)
    before, first = path.stat(), cli.prefetch(path, *options)
    path.write_text(ROW.replace("1", "2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files_of(cli.prefetch(path, *options)) != files_of(first)


def test_a_file_that_differs_from_its_manifest_is_an_error(cli, folder):
    cli("prefetch", folder, "-o", "m.json")
    write_all(folder, shards(1, start=999))
    assert "part-000.jsonl.gz" in cli("prefetch", "m.json", code=4).stderr


def test_checksums_apply_to_local_files(cli, folder, tmp_path):
    listed = write(tmp_path / "sums", sums(FILES | {"part-001.jsonl.gz": b"other"}))
    assert "part-001.jsonl.gz" in cli("prefetch", folder, "--checksums", listed, code=4).stderr


def test_a_folder_gives_its_data_and_not_what_lies_beside_it(cli, folder):
    beside = [
        "README.md",
        "LICENSE.txt",
        ".hidden.jsonl",
        "_SUCCESS",
        "_temporary/x.jsonl",
        "dataset_info.json",
        "a.py",
    ]
    write_all(folder, dict.fromkeys(beside, "not data"))
    cli("prefetch", folder, "-o", folder / "job.json")
    assert files_of(cli.prefetch(folder)) == digests(FILES)


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("data/*1.jsonl.gz", ["part-001.jsonl.gz"]),
        ("data/part-{000,002}.jsonl.gz", ["part-000.jsonl.gz", "part-002.jsonl.gz"]),
        ("data/**/*.jsonl", ["deep/er/rows.jsonl"]),
    ],
)
def test_a_glob_gives_the_files_that_match(cli, folder, pattern, found):
    write(folder / "deep/er/rows.jsonl", ROW)
    assert names(cli.prefetch(pattern)) == {"train": found}


def test_a_folder_named_as_a_preset_is_reached_with_a_dot(cli, tmp_path):
    write_all(tmp_path / "mnist", FILES)
    assert files_of(cli.prefetch("./mnist", "--offline")) == digests(FILES)


def test_splits_follow_folder_names_and_leftovers_are_named(cli, tmp_path):
    write_all(tmp_path / "data", dict.fromkeys(["train/a.jsonl", "dev/a.jsonl", "extra/a.jsonl"], ROW))
    assert "leaving out `extra/a.jsonl`" in cli("prefetch", "data").stderr
    assert names(cli.prefetch("data")) == {"train": ["train/a.jsonl"], "validation": ["dev/a.jsonl"]}


def test_a_folders_card_decides_its_splits(cli, folder):
    write(
        folder / "README.md", "---\nconfigs:\n- config_name: one\n  data_files:\n  - {split: odd, path: '*1.*'}\n---\n"
    )
    assert names(cli.prefetch(folder)) == {"odd": ["part-001.jsonl.gz"]}


def test_ignore_takes_patterns_and_suffixes(cli, folder):
    manifest = cli.prefetch(folder, "--ignore", "*-000.*", "--ignore", "2.jsonl.gz")
    assert names(manifest) == {"train": ["part-001.jsonl.gz"]}


@pytest.mark.parametrize("source", ["absent.jsonl", "data/*.csv", "empty"])
def test_a_source_with_no_files_exits_3(cli, folder, tmp_path, source):
    (tmp_path / "empty").mkdir()
    assert source.split("/")[-1] in cli("prefetch", source, code=3).stderr


def test_a_dangling_link_to_a_shard_is_an_error_and_not_fewer_rows(cli, folder):
    (folder / "part-003.jsonl.gz").symlink_to("nowhere")
    assert "part-003.jsonl.gz" in cli("prefetch", folder, code=3).stderr


def test_a_pipe_is_refused_without_waiting_on_it(cli, tmp_path):
    os.mkfifo(tmp_path / "rows.jsonl")
    assert "not a regular file" in cli("prefetch", "rows.jsonl", code=2).stderr
