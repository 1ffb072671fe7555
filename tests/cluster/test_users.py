"""Clients of another user than the daemon's."""

import os

import pytest
from support import MIB, data
from support.cache import blobs, tables

# The imports come first, because the other user may not be able to read this Python's files.
CLIENT = """
import encodings.idna, json, os, sys, numpy, shardfeed
os.setgroups(json.loads(sys.argv[1]))
os.setgid(2002)
os.setuid(2002)
try:
    loader = shardfeed.Loader(*sys.argv[2:], batch_size=1000, format="numpy")
    print(sum(len(batch["id"]) for batch in loader))
except shardfeed.Error as error:
    print(error)
"""
GROUP = 3000


@pytest.fixture
def as_other_user(cli, public_dir, tmp_path):
    os.chown(public_dir, 0, GROUP)
    public_dir.chmod(0o2755)
    variables = {"SHARDFEED_SOCKET": public_dir / "socket"}
    cli.start("serve", data.write_all(tmp_path / "served", data.shards(2)), env=variables)
    cli("wait", env=variables)
    return lambda groups, *source: cli.python(CLIENT, groups, *source, env=variables, cwd=public_dir).stdout


def test_a_member_of_the_group_reads_what_is_served_with_no_access_to_the_cache(as_other_user):
    assert as_other_user([GROUP]) == "100\n"


def test_a_member_of_the_group_cannot_make_the_daemon_open_anything_else(as_other_user, origin, tmp_path):
    for source in (data.write_all(tmp_path / "private", data.shards(1)), origin.put("a.jsonl", '{"id": 1}')):
        assert "serves only the dataset that it was started with" in as_other_user([GROUP], source)
    assert not origin.requests()


def test_a_member_of_the_group_streams_a_served_mix_file_and_mixes_its_sources_anew(cli, public_dir, tmp_path):
    os.chown(public_dir, 0, GROUP)
    public_dir.chmod(0o2755)
    variables = {"SHARDFEED_SOCKET": public_dir / "socket"}
    folders = [data.write_all(tmp_path / name, data.shards(2, start=at)) for name, at in [("a", 0), ("b", 100)]]
    sources = "".join(f'[[sources]]\nsource = "{folder.name}"\nweight = 1\n' for folder in folders)
    mix = data.write(tmp_path / "mix.toml", f'kind = "shardfeed-mix"\n{sources}')
    cli.start("serve", env=variables | {"SHARDFEED_SOURCE": mix, "SHARDFEED_STREAMED": 1})
    cli("wait", env=variables)
    script = CLIENT.partition("try:")[0] + (
        "for source in [None, sys.argv[2], shardfeed.Mix({sys.argv[3]: 1, sys.argv[4]: 3})]:\n"
        "    loader = shardfeed.Loader(source, batch_size=40, format='numpy', shuffle=shardfeed.Streamed())\n"
        "    print(sum(next(iter(loader))['id'] < 100))"
    )
    assert cli.python(script, [GROUP], mix, *folders, env=variables, cwd=public_dir).stdout.split() == [
        "20",
        "20",
        "10",
    ]


def test_anyone_else_is_told_about_the_group(as_other_user):
    assert "for its owner and group" in as_other_user([])


def test_with_trust_group_a_member_opens_any_source(cli, public_dir, tmp_path):
    os.chown(public_dir, 0, GROUP)
    public_dir.chmod(0o2755)
    variables = {"SHARDFEED_SOCKET": public_dir / "socket"}
    cli.start("serve", "--trust-group", env=variables).wait_for_output("serving")
    source = data.write_all(tmp_path / "any", data.shards(1))
    assert cli.python(CLIENT, [GROUP], source, env=variables, cwd=public_dir).stdout == "50\n"


def test_evicting_another_users_files_is_said(cli, origin, cache_dir):
    first, second = (origin.put(f"{seed}.jsonl", data.jsonl(data.bulky_rows(MIB, seed))) for seed in range(2))
    cli("prefetch", first)
    for file in blobs(cache_dir) + tables(cache_dir):
        os.chown(file, 2002, 2002)
    assert cli("prefetch", second, "--cache-limit", "3MiB").stderr.count("evicting files of the user 2002") == 1
    assert "evicting" not in cli("prefetch", first, "--cache-limit", "3MiB").stderr
