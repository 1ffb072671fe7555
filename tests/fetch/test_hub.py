"""The Hugging Face Hub, the c4 preset and tokenizers, against the fake Hub."""

import sys

import pytest
from support import MIB
from support.cache import blobs
from support.data import bulky_rows, digests, files_of, gz, jsonl, sha256, shards, tokenizer_files, write, write_all
from support.servers import ALWAYS

SOURCE = "hf://datasets/org/set"
FILES = shards(3, name="data/part-{:03}.jsonl.gz") | shards(1, name="data/plain-{}.jsonl", start=500)
CARD = """---
configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: en/a-*.jsonl.gz
  - split: check
    path: [en/b-0.jsonl.gz, "shared/**.jsonl.gz"]
- config_name: fr
  data_files: fr/*
- config_name: de
  data_dir: de
---
# A dataset
"""
NAMES = ["en/a-0", "en/a-1", "en/b-0", "shared/deep/c", "fr/d", "de/train", "de/test", "huge/e"]
CONFIGURED = {f"{name}.jsonl.gz": content for name, content in zip(NAMES, shards(8).values(), strict=True)}
C4 = shards(3, name="en/c4-train.{:05}-of-01024.json.gz")
C4 |= shards(2, name="en/c4-validation.{:05}-of-00008.json.gz", start=900)


def names(manifest):
    return {split: [name.split(".")[0] for name in files_of(manifest, split)] for split in manifest["splits"]}


def test_a_repository_is_pinned_to_its_commit(cli, hub):
    commit = hub.upload("org/set", FILES)
    manifest = cli.prefetch(SOURCE)
    assert (manifest["source"], manifest["revision"], files_of(manifest)) == (SOURCE, commit, digests(FILES))
    assert all(commit in request.path for request in hub.requests()[1:])
    assert hub.url not in str(manifest)


def test_a_manifest_fetches_its_commit_after_the_branch_has_moved(cli, hub):
    hub.upload("org/set", FILES)
    cli("prefetch", SOURCE, "-o", "m.json")
    hub.upload("org/set", shards(1, start=77))
    hub.clear_log()
    assert files_of(cli.prefetch("m.json", "--cache-dir", "second")) == digests(FILES)
    assert not hub.requests(path="/api/")
    assert files_of(cli.prefetch(SOURCE)) == digests(shards(1, start=77))


@pytest.mark.parametrize("revision", ["v1", "refs/convert/parquet", "COMMIT"])
def test_a_revision_and_a_glob_choose_the_files(cli, hub, revision):
    commit = hub.upload("org/set", FILES, revision=revision)
    hub.upload("org/set", shards(1))
    manifest = cli.prefetch(f"{SOURCE}@{revision.replace('COMMIT', commit)}/data/*[12].jsonl.gz")
    assert (manifest["revision"], names(manifest)) == (commit, {"train": ["data/part-001", "data/part-002"]})


@pytest.mark.parametrize("source", ["hf://org/set", f"{SOURCE}/data", f"{SOURCE}/**"])
def test_a_listing_of_many_pages_is_read_whole_with_no_head_request(cli, hub, source):
    hub.upload("org/set", FILES | {".gitattributes": b"x"})
    hub.set_page_size(2)
    assert files_of(cli.prefetch(source)) == digests(FILES)
    assert not hub.requests("HEAD") + hub.cdn.requests("HEAD")
    assert len(hub.requests(path="/resolve/")) == len(FILES)


@pytest.mark.parametrize(
    ("options", "found", "folders"),
    [
        ([], {"train": ["en/a-0", "en/a-1"], "check": ["en/b-0", "shared/deep/c"]}, {"en", "shared"}),
        (["--splits", "train"], {"train": ["en/a-0", "en/a-1"]}, {"en"}),
        (["--config", "fr"], {"train": ["fr/d"]}, {"fr"}),
        (["--config", "de"], {"train": ["de/train"], "test": ["de/test"]}, {"de"}),
        (["--splits", "mine=huge/*"], {"mine": ["huge/e"]}, {"huge"}),
    ],
)
def test_the_card_gives_configs_and_only_their_folders_are_listed(cli, hub, options, found, folders):
    commit = hub.upload("org/set", CONFIGURED | {"README.md": CARD})
    assert names(cli.prefetch(SOURCE, *options)) == found
    assert {request.path.split(commit)[1].strip("/") for request in hub.requests(path="/tree/")} == {"", *folders}


def test_an_unknown_config_is_refused_with_the_known_ones(cli, hub):
    hub.upload("org/set", CONFIGURED | {"README.md": CARD})
    assert "en, fr, de" in cli("prefetch", SOURCE, "--config", "es", code=2).stderr


def test_without_a_card_the_names_give_the_splits(cli, hub):
    stems = ["data/train-00000-of-00001", "data/extra-00000-of-00001"]
    hub.upload("org/set", {f"{stem}.jsonl": '{"a": 1}' for stem in stems} | {"README.md": "# Nothing declared"})
    assert names(cli.prefetch(SOURCE)) == {"train": stems[:1], "extra": stems[1:]}


def test_the_same_bytes_under_two_names_are_two_shards_and_one_download(cli, hub):
    content = FILES["data/part-000.jsonl.gz"]
    hub.upload("org/set", {"a.jsonl.gz": content, "b.jsonl.gz": content})
    assert cli.prefetch(SOURCE)["splits"]["train"]["rows"] == 100
    assert hub.cdn.bytes_sent() == len(content)


@pytest.mark.parametrize(("path", "kind"), [("plain", "git-blob"), ("lfs", "sha256"), ("README", "git-blob")])
def test_the_listings_hashes_verify_every_file(cli, hub, path, kind):
    hub.upload("org/set", FILES | {"README.md": "# A dataset"})
    (hub.cdn if path == "lfs" else hub).fault("flip", path=path, times=ALWAYS)
    assert f"expected {kind}:" in cli("prefetch", SOURCE, "--retries", 0, code=4).stderr


@pytest.mark.parametrize("fault", ["cut", "html", "hangup", "status"])
def test_a_fault_in_the_listing_is_overcome(cli, hub, fault):
    hub.upload("org/set", FILES)
    hub.fault(fault, path="/tree/", **({"code": 429, "headers": {"Retry-After": "0"}} if fault == "status" else {}))
    assert files_of(cli.prefetch(SOURCE)) == digests(FILES)


@pytest.mark.parametrize("place", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file", "initializer"])
def test_the_token_goes_to_the_hub_and_to_no_other_origin(cli, hub, home, place):
    hub.upload("org/set", FILES, access="private")
    variables = {"file": {}, "initializer": {"STORAGE_URI": SOURCE, "ACCESS_TOKEN": hub.token}}
    if place == "file":
        write(home / ".cache/huggingface/token", hub.token + "\n")
    cli("prefetch", SOURCE, env=variables.get(place, {place: hub.token}))
    assert {request.headers.get("authorization") for request in hub.requests()} == {f"Bearer {hub.token}"}
    assert {request.headers.get("authorization") for request in hub.cdn.requests()} == {None}


@pytest.mark.parametrize(
    ("source", "token", "said"),
    [
        ("org/gated", None, "is gated (HTTP 401)"),
        ("org/gated", "hf_other", "account has no access"),
        ("org/private", None, "is private or does not exist"),
        ("org/absent", "hf_other", "was not found"),
        ("org/set@v9", None, "has no revision `v9`"),
        ("org/set/absent/*.gz", None, "matches `absent/*.gz`"),
    ],
)
def test_refusals_are_told_apart_and_not_retried(cli, hub, source, token, said):
    for name, access in [("gated", "gated"), ("private", "private"), ("set", "public")]:
        hub.upload(f"org/{name}", shards(1), access=access)
    result = cli("prefetch", f"hf://datasets/{source}", env={"HF_TOKEN": token}, code=3)
    assert said in result.stderr
    assert "hf_other" not in result.stderr
    assert len([request for request in hub.requests() if request.status >= 400]) == 1


def test_a_gated_repository_opens_once_there_is_a_token(cli, hub):
    hub.upload("org/set", FILES, access="gated")
    cli("prefetch", SOURCE, code=3)
    hub.cdn.fault("flip")
    assert files_of(cli.prefetch(SOURCE, env={"HF_TOKEN": hub.token})) == digests(FILES)


def test_ranges_share_a_signed_url_until_it_expires(cli, hub, cache_dir):
    content = gz(jsonl(bulky_rows(36 * MIB)), level=0)
    hub.upload("org/set", {"big.jsonl.gz": content})
    hub.cdn.hold(MIB)
    running = cli.start("prefetch", SOURCE, "--download-only", "--connections", 1, "--retries", 0)
    hub.cdn.wait_held()
    hub.expire_signatures()
    hub.cdn.release()
    running.finish()
    assert [blob.name for blob in blobs(cache_dir)] == [sha256(content)]
    assert [request.status for request in hub.cdn.requests()] == [206, 403, 206, 206]
    assert len(hub.requests(path="/resolve/")) == 2


def test_a_signed_url_that_is_dead_on_arrival_is_asked_for_again(cli, hub):
    hub.upload("org/set", FILES)
    hub.cdn.fault("status", code=403)
    assert files_of(cli.prefetch(SOURCE)) == digests(FILES)


def test_sixteen_ranks_cause_one_listing_and_one_get_a_file(cli, hub):
    hub.upload("org/set", FILES)
    script = "import shardfeed, sys; print(len(shardfeed.Loader(sys.argv[1], batch_size=1, format='numpy')))"
    ranks = [cli.spawn(sys.executable, "-c", script, SOURCE) for _ in range(16)]
    assert {rank.finish().stdout for rank in ranks} == {"200\n"}
    targets = [request.target for request in hub.requests()]
    assert len(targets) == len(set(targets)) == 3 + len(FILES)


@pytest.mark.parametrize("variable", ["SHARDFEED_OFFLINE", "HF_HUB_OFFLINE"])
def test_a_repository_opens_by_name_offline(cli, hub, variable):
    hub.upload("org/set", CONFIGURED | {"README.md": CARD})
    assert (
        variable.removeprefix("SHARDFEED_").lower() in cli("prefetch", SOURCE, env={variable: 1}, code=5).stderr.lower()
    )
    manifest = cli.prefetch(SOURCE)
    hub.clear_log()
    assert cli.prefetch(SOURCE, env={variable: 1}) == manifest
    assert hub.connections() == 0


def test_the_last_listing_serves_while_the_hub_is_down(cli, hub):
    hub.upload("org/set", FILES)
    manifest = cli.prefetch(SOURCE)
    hub.stop()
    assert cli.prefetch(SOURCE) == manifest


def test_the_c4_preset_costs_two_api_calls_and_then_none(cli, hub):
    commit = hub.upload("allenai/c4", C4 | shards(1, name="realnewslike/c4-train.{:05}-of-00512.json.gz"))
    manifest = cli.prefetch("c4", "--max-shards", 2)
    assert (manifest["source"], manifest["revision"]) == ("hf://datasets/allenai/c4", commit)
    assert [*files_of(manifest), *files_of(manifest, "validation")] == [name for name in C4 if "00002" not in name]
    assert len(hub.requests(path="/api/")) == 2
    hub.clear_log()
    assert cli.prefetch("c4", "--max-shards", 2) == manifest
    assert hub.connections() == 0


def test_c4_from_a_mirror_never_asks_the_hub_and_opens_offline_without_it(cli, hub, origin):
    write_all(origin.root, C4)
    manifest = cli.prefetch("c4", "--max-shards", 2, "--mirror", origin.url)
    assert manifest["splits"]["validation"]["rows"] == 100
    origin.clear_log()
    assert cli.prefetch("c4", "--max-shards", 2, "--mirror", origin.url) == manifest
    assert cli.prefetch("c4", "--max-shards", 2, "--offline") == manifest
    assert hub.connections() + origin.connections() == 0


def test_a_tokenizer_is_pinned_without_its_models_weights(cli, hub):
    hub.upload("org/set", FILES)
    files = tokenizer_files() | {"config.json": b"{}"}
    commit = hub.upload(
        "org/model", files | {"model.safetensors": b"weights", "onnx/tokenizer.json": b"?"}, kind="models"
    )
    manifest = cli.prefetch(SOURCE, "--tokenizer", "org/model")
    pinned = manifest["tokenizer"]
    assert (pinned["revision"], {file["name"]: file["sha256"] for file in pinned["files"]}) == (commit, digests(files))
    assert not hub.requests(path="safetensors")
    assert cli.prefetch(SOURCE, "--tokenizer", "org/model", "--offline") == manifest


def test_a_model_with_no_fast_tokenizer_is_refused_with_the_way_out(cli, hub):
    hub.upload("org/set", FILES)
    hub.upload("org/model", {"vocab.txt": "a"}, kind="models")
    assert "save_pretrained" in cli("prefetch", SOURCE, "--tokenizer", "org/model", code=2).stderr


def test_a_file_of_many_ranges_is_resolved_once(cli, hub):
    hub.upload("org/set", {"big.jsonl.gz": gz(jsonl(bulky_rows(20 * MIB)), level=0)})
    cli("prefetch", SOURCE, "--download-only")
    assert [request.headers.get("range") for request in hub.requests(path="/resolve/")] == [None]
    assert len(hub.cdn.gets()) > 1
    assert {request.status for request in hub.cdn.gets()} == {206}


def test_the_hubs_own_message_is_shown(cli, hub):
    hub.fault("status", code=403, headers={"X-Error-Message": "Your quota is used up"}, times=ALWAYS)
    assert "Your quota is used up" in cli("prefetch", SOURCE, code=3).stderr


def test_a_stored_token_is_not_sent_if_that_is_turned_off(cli, hub, home):
    hub.upload("org/set", FILES)
    write(home / ".cache/huggingface/token", hub.token)
    cli("prefetch", SOURCE, env={"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1})
    assert {request.headers.get("authorization") for request in hub.requests()} == {None}
