"""Prefetching presets, URLs and manifests from an origin that behaves."""

import json
import shutil

import pytest
from support import MIB
from support.cache import blobs, litter, tables
from support.data import (
    digests,
    documents,
    files_of,
    idx_pair,
    noise,
    read_rows,
    sha256,
    shards,
    sums,
    write,
    write_all,
)
from support.servers import ALWAYS

FILES = shards(3)
LARGE = noise(24 * MIB)


@pytest.fixture
def url(origin):
    write_all(origin.root, FILES)
    return f"{origin.url}/part-{{000..002}}.jsonl.gz"


def test_the_fashion_mnist_preset_pins_upstreams_files(cli, make_origin, fashion_mnist):
    mirror = make_origin(fashion_mnist)
    manifest = cli.prefetch("fashion-mnist", "--mirror", mirror.url)
    assert {name: split["rows"] for name, split in manifest["splits"].items()} == {"train": 60000, "test": 10000}
    upstream = {path.name: sha256(path.read_bytes()) for path in fashion_mnist.glob("*.gz")}
    assert files_of(manifest) | files_of(manifest, "test") == upstream
    assert mirror.bytes_sent() == sum(path.stat().st_size for path in fashion_mnist.glob("*.gz"))
    mirror.clear_log()
    assert cli.prefetch("fashion-mnist", "--mirror", mirror.url) == manifest
    assert mirror.connections() == 0


def test_a_preset_refuses_other_bytes_under_its_names(cli, make_origin, fashion_mnist, cache_dir):
    mirror = make_origin(fashion_mnist)
    result = cli("prefetch", "mnist", "--splits", "test", "--mirror", mirror.url, "--retries", 0, code=4)
    assert "expected md5:" in result.stderr
    assert "received md5:" in result.stderr
    assert not blobs(cache_dir)


def test_checksums_replace_a_presets_own(cli, origin, tmp_path):
    files = idx_pair(20)[0] | idx_pair(5, "t10k")[0]
    write_all(origin.root, files)
    manifest = cli.prefetch("mnist", "--mirror", origin.url, "--checksums", write(tmp_path / "sums", sums(files)))
    assert [manifest["splits"][split]["rows"] for split in ("train", "test")] == [20, 5]


def test_each_small_file_takes_one_request(cli, origin, url):
    manifest = cli.prefetch(url)
    assert files_of(manifest) == digests(FILES)
    assert manifest["splits"]["train"]["rows"] == 150
    assert sorted(request.path for request in origin.requests()) == [f"/{name}" for name in FILES]


def test_files_download_at_the_same_time(cli, origin, url):
    origin.hold()
    running = cli.start("prefetch", url)
    origin.wait_held(3)
    origin.release()
    running.finish()


def test_a_large_file_comes_in_parallel_ranges_and_no_byte_twice(cli, origin):
    origin.hold(MIB)
    running = cli.start("prefetch", origin.put("big.bin", LARGE), "--download-only", "--checksums", sums_of_large(cli))
    origin.wait_held(8)
    origin.release()
    running.finish()
    assert origin.bytes_sent() == len(LARGE)


def sums_of_large(cli):
    return write(cli.cwd / "sums", sums({"big.bin": LARGE}))


def test_connections_are_bounded(cli, origin):
    url = origin.put("big.bin", LARGE)
    cli("prefetch", url, "--download-only", "--checksums", sums_of_large(cli), "--connections", 1)
    assert len(origin.gets()) > 1
    assert origin.connections() <= 2  # the pool may open a spare while the first is on its way back


def test_bandwidth_is_bounded_over_all_connections(cli, origin):
    url = origin.put("big.bin", LARGE)
    options = ["--download-only", "--checksums", sums_of_large(cli), "--bandwidth", "40MiB", "--json"]
    assert cli("prefetch", url, *options).json()["seconds"] >= 0.55


def test_eight_processes_cause_one_download(cli, origin, url, tmp_path):
    origin.hold(100)
    running = [cli.start("prefetch", url, "-o", f"{number}.json") for number in range(8)]
    origin.wait_held(3)
    origin.release()
    for process in running:
        process.finish()
    assert len(origin.gets()) == 3
    assert len({(tmp_path / f"{number}.json").read_bytes() for number in range(8)}) == 1


def test_download_only_builds_no_table_and_counts_nothing(cli, url, cache_dir):
    split = cli.prefetch(url, "--download-only")["splits"]["train"]
    assert (list(split), len(blobs(cache_dir)), tables(cache_dir), litter(cache_dir)) == (["files"], 3, [], [])


def test_max_shards_takes_the_first_names_of_each_split(cli, origin):
    names = ["train-b.jsonl", "train-A.jsonl", "train-a.jsonl", "test-2.jsonl", "test-10.jsonl", "test-3.jsonl"]
    urls = [origin.put(name, json.dumps({"name": name})) for name in names]
    manifest = cli.prefetch(*urls, "--max-shards", 2)
    assert list(files_of(manifest)) == ["train-A.jsonl", "train-a.jsonl"]
    assert list(files_of(manifest, "test")) == ["test-10.jsonl", "test-2.jsonl"]
    assert len(origin.requests()) == 4


def test_splits_can_be_made_of_globs(cli, url):
    manifest = cli.prefetch(url, "--splits", "train=part-00{0,2}*", "--splits", "held-out=*1.jsonl.gz")
    assert list(files_of(manifest)) == ["part-000.jsonl.gz", "part-002.jsonl.gz"]
    assert list(files_of(manifest, "held-out")) == ["part-001.jsonl.gz"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--splits", "test"], "the dataset has: train"),
        (["--splits", "train=nothing*"], "no file matches `nothing*`"),
        (["--splits", "=x"], "does not name a split"),
        (["--config", "en"], "has no configs"),
        (["--mirror", "ftp://host/x"], "`ftp://` cannot be used"),
        (["--checksums", "absent"], "cannot read --checksums"),
        (["mnist"], "cannot be joined"),
    ],
)
def test_a_mistake_in_the_options_is_reported_before_any_request(cli, origin, url, options, said):
    assert said in cli("prefetch", url, *options, code=2).stderr
    assert origin.connections() == 0


def test_options_come_from_the_environment(cli, origin, url, dead_url, tmp_path):
    variables = {
        "SHARDFEED_SOURCE": url.replace(origin.url, dead_url),
        "SHARDFEED_MIRROR": f"{dead_url}\n{origin.url}",
        "SHARDFEED_MAX_SHARDS": "2",
        "SHARDFEED_CHECKSUMS": write(tmp_path / "sums", sums(FILES)),
        "SHARDFEED_SPLITS": "",
    }
    assert list(files_of(cli.prefetch(env=variables))) == list(FILES)[:2]


CHECKSUM_LISTS = {
    "md5": sums(FILES, "md5").encode(),
    "binary mode and folders": sums(FILES).replace("  ", " *./data/").encode(),
    "bsd": "".join(f"SHA256 ({name}) = {digest}\n" for name, digest in digests(FILES).items()).encode(),
    "windows": ("# sums\r\n\r\n" + sums(FILES).replace("\n", "\r\n")).encode("utf-16"),
}


@pytest.mark.parametrize("style", CHECKSUM_LISTS)
def test_a_checksum_list_is_enforced_in_any_usual_style(cli, origin, url, style):
    listed = origin.put("SUMS", CHECKSUM_LISTS[style])
    origin.put("part-001.jsonl.gz", FILES["part-000.jsonl.gz"])
    assert "part-001" in cli("prefetch", url, "--checksums", listed, "--retries", 0, code=4).stderr
    write_all(origin.root, FILES)
    assert files_of(cli.prefetch(url, "--checksums", listed)) == digests(FILES)


def test_a_checksum_list_for_other_files_is_refused(cli, url, tmp_path):
    listed = write(tmp_path / "sums", sums({"other": b""}))
    assert "lists none of the files" in cli("prefetch", url, "--checksums", listed, code=2).stderr


def test_files_that_a_checksum_list_lacks_are_named(cli, url, tmp_path):
    listed = write(tmp_path / "sums", sums(dict(list(FILES.items())[:2])))
    assert "no line for 1 of the files, such as `part-002" in cli("prefetch", url, "--checksums", listed).stderr


def test_an_md5_given_later_is_checked_against_the_cached_copy(cli, origin, url, tmp_path):
    cli.prefetch(url)
    origin.stop()
    assert files_of(cli.prefetch(url, "--checksums", write(tmp_path / "sums", sums(FILES, "md5")))) == digests(FILES)


def test_urls_with_one_base_name_stay_distinct(cli, make_origin):
    first, second = make_origin(), make_origin()
    contents = list(shards(3).values())
    urls = [first.put("a/x.json.gz", contents[0]), first.put("b/x.json.gz", contents[1])]
    urls.append(second.put("a/x.json.gz", contents[2]))
    assert sorted(files_of(cli.prefetch(*urls)).values()) == sorted(map(sha256, contents))
    for url, content in zip(urls, contents, strict=True):
        assert files_of(cli.prefetch(url, "--offline")) == {"x.json.gz": sha256(content)}


def test_a_signature_reaches_the_server_and_nothing_else(cli, origin, tmp_path, cache_dir):
    name = next(iter(FILES))
    signed = origin.put(name, FILES[name]).replace("://", "://me:SECRET@") + "?X-Amz-Signature=SECRET"
    origin.fault("cut")
    said = (
        cli("prefetch", signed, "-o", "m.json").stderr + cli("prefetch", signed.replace(name, "no.gz"), code=3).stderr
    )
    assert all("SECRET" in request.target and "authorization" in request.headers for request in origin.requests())
    records = "".join(path.read_text() for path in cache_dir.glob("records-v1/*"))
    assert "SECRET" not in said + records + (tmp_path / "m.json").read_text()
    cli("prefetch", signed.replace("=SECRET", "=RENEWED"), "--offline")


def test_a_second_prefetch_fetches_only_what_has_changed(cli, origin, url):
    cli.prefetch(url)
    changed = shards(1, start=999)
    write_all(origin.root, changed)
    origin.clear_log()
    assert files_of(cli.prefetch(url)) == digests(FILES | changed)
    assert [request.path for request in origin.gets()] == ["/part-000.jsonl.gz"]


def test_pinned_files_are_kept_to_while_the_origin_is_down(cli, origin, url):
    manifest = cli.prefetch(url)
    origin.stop()
    assert cli.prefetch(url) == manifest


def test_a_manifest_is_the_same_bytes_whichever_mirror_served_it(cli, origin, url, make_origin, tmp_path):
    cli("prefetch", url, "-o", "direct.json")
    origin.stop()
    for number, mirror in enumerate([make_origin(origin.root).url, origin.root]):
        cli("prefetch", url, "--mirror", mirror, "--cache-dir", f"cache-{number}", "-o", "mirrored.json")
        assert (tmp_path / "mirrored.json").read_bytes() == (tmp_path / "direct.json").read_bytes()


def test_a_manifest_fetches_exactly_its_bytes_into_another_cache(cli, origin, url):
    cli("prefetch", url, "-o", "any name")
    assert files_of(cli.prefetch("any name", "--cache-dir", "second")) == digests(FILES)
    write_all(origin.root, shards(1, start=999))
    result = cli("prefetch", "any name", "--cache-dir", "third", "--retries", 0, code=4)
    assert sha256(FILES["part-000.jsonl.gz"]) in result.stderr


def test_a_manifest_can_be_cut_down(cli, url):
    cli("prefetch", url, "-o", "m.json")
    split = cli.prefetch("m.json", "--max-shards", 2)["splits"]["train"]
    assert (split["rows"], len(split["files"])) == (100, 2)


def test_a_manifest_at_a_url_is_known_by_its_kind(cli, origin, url):
    manifest = cli.prefetch(url)
    published = origin.put("job.json", json.dumps(manifest))
    assert cli.prefetch(published, "--cache-dir", "second") == manifest
    origin.stop()
    assert cli.prefetch(published, "--cache-dir", "second", "--offline") == manifest


def test_a_json_url_that_is_no_manifest_is_data(cli, origin):
    assert cli.prefetch(origin.put("rows.json", json.dumps(documents(7))))["splits"]["train"]["rows"] == 7


def test_a_manifest_cannot_name_a_file_outside_its_folder(cli, url, tmp_path):
    manifest = cli.prefetch(url)
    manifest["splits"]["train"]["files"][0]["name"] = "../escaped.jsonl.gz"
    result = cli("prefetch", write(tmp_path / "m.json", json.dumps(manifest)), "--export", "out", code=6)
    assert "not a safe file name" in result.stderr


def test_a_warm_manifest_of_1024_files_makes_no_request(cli, origin):
    write_all(origin.root, shards(1024, rows=1, name="part-{:04}.jsonl"))
    cli("prefetch", f"{origin.url}/part-{{0000..1023}}.jsonl", "-o", "m.json")
    origin.clear_log()
    warm = cli("prefetch", "m.json", "--json").json()
    assert (origin.connections(), warm["tables_built"], warm["splits"]["train"]["rows"]) == (0, 0, 1024)


def test_offline_with_a_cold_cache_names_the_file_and_connects_to_nothing(cli, origin, url):
    assert "part-00" in cli("prefetch", url, "--offline", code=5).stderr
    cli("prefetch", url, env={"SHARDFEED_OFFLINE": "1"}, code=5)
    assert origin.connections() == 0


def test_offline_never_passes_off_a_subset_as_the_whole(cli, url):
    cli.prefetch(url, "--max-shards", 2)
    assert "--max-shards" in cli("prefetch", url, "--offline", code=5).stderr


def test_a_subset_opens_by_name_from_a_moved_cache(cli, origin, url, cache_dir, tmp_path):
    cli.prefetch(url, "--max-shards", 2)
    moved = shutil.move(shutil.copytree(cache_dir, tmp_path / "copy"), tmp_path / "moved")
    shutil.rmtree(cache_dir)
    origin.fault("hangup", times=ALWAYS, method=None)
    origin.clear_log()
    assert read_rows(url, max_shards=2, cache_dir=moved, offline=True) == documents(100)
    assert origin.connections() == 0
