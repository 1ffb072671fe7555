"""An origin that misbehaves. Each fault ends in the right bytes, or in a clear error with nothing published."""

import pytest
from support import MIB
from support.cache import blobs, litter, tables
from support.data import bulky_rows, documents, files_of, gz, jsonl, sha256, sums, write
from support.servers import ALWAYS

NAME = "rows.jsonl.gz"
PLAIN = jsonl(documents(300))
SMALL = gz(PLAIN)
# Stored, not deflated, so that it is quick to make and large enough for ranges.
LARGE = gz(jsonl(bulky_rows(9 * MIB)), level=0)
FAULTS = {
    "flip": {},
    "cut": {},
    "short": {},
    "short_range": {},
    "html": {},
    "stall": {},
    "silent": {},
    "hangup": {},
    "ignore_range": {"times": ALWAYS},
    "gzip_label": {"times": ALWAYS},
    "gzip_wrap": {"times": ALWAYS},
    "chunked": {"times": ALWAYS},
    "close_delimited": {"times": ALWAYS},
    "status 429": {"code": 429},
    "status 503": {"code": 503},
    "status 416": {"code": 416},
}


@pytest.fixture(params=["digest", "no digest"])
def published(request, tmp_path):
    """Gives the options that publish a file's digest, or none."""

    def options(content, name=NAME):
        if request.param == "no digest":
            return []
        return ["--checksums", write(tmp_path / "sums", sums({name: content}))]

    return options


def assert_fetches(cli, cache_dir, url, content, *options):
    manifest = cli.prefetch(url, *options)
    assert list(files_of(manifest).values()) == [sha256(content)]
    assert ([blob.read_bytes() == content for blob in blobs(cache_dir)], litter(cache_dir)) == ([True], [])


def inject(server, fault, **more):
    server.fault(fault.split()[0], **{**FAULTS[fault], **more})
    return ["--idle-timeout", "500ms"] if fault in ("stall", "silent") else []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_first_reply_is_overcome(cli, origin, cache_dir, published, fault):
    patience = inject(origin, fault)
    assert_fetches(cli, cache_dir, origin.put(NAME, SMALL), SMALL, *published(SMALL), *patience)
    assert origin.requests()[0].faulted


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_among_parallel_ranges_is_overcome(cli, origin, cache_dir, published, fault):
    patience = inject(origin, fault, skip=1)
    assert_fetches(cli, cache_dir, origin.put(NAME, LARGE), LARGE, *published(LARGE), *patience)
    assert any(request.faulted for request in origin.requests())


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_broken_download_goes_on_from_where_it_broke(cli, origin, cache_dir, published, fault):
    patience = inject(origin, fault, times=3)
    assert_fetches(cli, cache_dir, origin.put(NAME, LARGE), LARGE, *published(LARGE), *patience)
    assert origin.bytes_sent() < 1.1 * len(LARGE)


def test_a_download_that_makes_headway_never_runs_out_of_tries(cli, origin, cache_dir):
    origin.fault("cut", after=2 * MIB, times=ALWAYS)
    assert_fetches(cli, cache_dir, origin.put(NAME, LARGE), LARGE, "--retries", 1, "--connections", 1)


def test_a_cut_from_a_server_with_no_ranges_starts_again(cli, origin, cache_dir, published):
    origin.fault("ignore_range", times=ALWAYS)
    origin.fault("cut")
    assert_fetches(cli, cache_dir, origin.put(NAME, LARGE), LARGE, *published(LARGE))


@pytest.mark.parametrize("faults", [["short"], ["ignore_range", "close_delimited", "cut"]], ids=["short", "unframed"])
def test_text_cut_between_two_lines_is_not_taken_for_whole(cli, origin, cache_dir, faults):
    content = b'{"id": 1}\n' * 100
    for fault in faults:
        origin.fault(fault)
    assert_fetches(cli, cache_dir, origin.put("rows.jsonl", content), content)


def test_a_web_page_is_not_taken_for_lines_of_text(cli, origin, cache_dir):
    origin.fault("html")
    assert_fetches(cli, cache_dir, origin.put("lines.txt", PLAIN), PLAIN)


def test_a_plain_file_that_the_server_compresses_is_unwrapped(cli, origin, cache_dir, published):
    origin.fault("gzip_wrap", times=ALWAYS)
    assert_fetches(cli, cache_dir, origin.put("rows.jsonl", PLAIN), PLAIN, *published(PLAIN, "rows.jsonl"))


def test_the_digest_decides_what_a_gzip_label_means(cli, origin, cache_dir, tmp_path):
    origin.fault("gzip_label", times=ALWAYS)
    listed = write(tmp_path / "sums", sums({"rows.jsonl": SMALL}))
    assert_fetches(cli, cache_dir, origin.put("rows.jsonl", SMALL), SMALL, "--checksums", listed)


def test_download_only_still_decodes_what_has_no_digest(cli, origin, cache_dir):
    origin.fault("flip")
    assert_fetches(cli, cache_dir, origin.put(NAME, SMALL), SMALL, "--download-only")


def test_a_file_that_changes_in_mid_download_is_never_a_mix(cli, origin, cache_dir):
    old, new = (jsonl(bulky_rows(9 * MIB, seed)) for seed in (1, 2))
    origin.hold(MIB)
    running = cli.start("prefetch", origin.put("rows.jsonl", old), "--connections", 1)
    origin.wait_held()
    origin.put("rows.jsonl", new)
    origin.release()
    running.finish()
    assert [blob.name for blob in blobs(cache_dir)] == [sha256(new)]


def test_with_no_way_to_notice_a_change_a_file_comes_in_one_reply(cli, origin, cache_dir):
    content = jsonl(bulky_rows(9 * MIB))
    origin.fault("headers", set={"ETag": None}, times=ALWAYS)
    assert_fetches(cli, cache_dir, origin.put("rows.jsonl", content), content)
    assert (origin.gets()[-1].status, origin.gets()[-1].sent) == (200, len(content))


def test_servers_that_each_have_their_own_etag_still_give_the_file(cli, origin, cache_dir):
    for number in range(12):
        origin.fault("headers", set={"ETag": f'"{number}"'}, skip=number)
    assert_fetches(cli, cache_dir, origin.put(NAME, LARGE), LARGE)


def test_a_lasting_mismatch_shows_both_digests_and_publishes_nothing(cli, origin, cache_dir, tmp_path):
    other, listed = gz(PLAIN * 2), write(tmp_path / "sums", sums({NAME: SMALL}))
    result = cli("prefetch", origin.put(NAME, other), "--checksums", listed, "-o", "m.json", code=4)
    assert f"expected sha256:{sha256(SMALL)}, received sha256:{sha256(other)}" in result.stderr.split("error:")[-1]
    assert (blobs(cache_dir), tables(cache_dir), litter(cache_dir)) == ([], [], [])
    assert not (tmp_path / "m.json").exists()
    times = [request.time for request in origin.gets()]
    assert len(times) == 6
    assert times[5] - times[4] > 1.9, "the fifth backoff is 2 to 4 s"


def test_a_file_with_no_digest_that_never_decodes_is_not_pinned(cli, origin, cache_dir):
    url = origin.put(NAME, SMALL)
    origin.fault("flip", times=ALWAYS)
    assert NAME in cli("prefetch", url, code=6).stderr
    assert (blobs(cache_dir), litter(cache_dir)) == ([], [])
    origin.clear_faults()
    assert_fetches(cli, cache_dir, url, SMALL)


def test_a_file_that_matches_its_digest_and_does_not_decode_is_fetched_once(cli, origin, tmp_path):
    listed = write(tmp_path / "sums", sums({NAME: SMALL[:-9]}))
    cli("prefetch", origin.put(NAME, SMALL[:-9]), "--checksums", listed, code=6)
    assert len(origin.requests()) == 1


@pytest.mark.parametrize(("code", "advice"), [(401, "credentials"), (403, "access"), (404, "check the name")])
def test_a_refusal_fails_at_once_and_says_what_to_do(cli, origin, code, advice):
    origin.fault("status", code=code, times=ALWAYS)
    said = cli("prefetch", origin.put(NAME, SMALL), code=3).stderr
    assert (str(code) in said, NAME in said, advice in said.split("hint:")[1]) == (True, True, True)
    assert len(origin.requests()) == 1


def test_a_server_that_stays_down_exits_3_and_counts_the_attempts(cli, origin):
    origin.fault("status", code=500, times=ALWAYS)
    assert "after 2 attempts" in cli("prefetch", origin.put(NAME, SMALL), "--retries", 1, code=3).stderr


def test_a_redirect_loop_is_an_error(cli, origin):
    origin.fault("status", code=302, headers={"Location": f"/{NAME}"}, times=ALWAYS)
    assert "redirected more than" in cli("prefetch", origin.put(NAME, SMALL), code=3).stderr


@pytest.mark.parametrize(
    "headers", [{"Retry-After": "1"}, {"RateLimit": '"resolvers";r=0;t=1'}], ids=["retry", "quota"]
)
def test_a_429_pauses_every_request_to_the_host_and_uses_no_retry(cli, origin, headers):
    urls = [origin.put(f"{number}.jsonl", jsonl(documents(1, number))) for number in range(6)]
    origin.fault("status", code=429, headers=headers)
    # The other reply under way is late, so that the request after it is known to have seen the 429.
    origin.set_rate(1000)
    cli("prefetch", *urls, "--retries", 0, "--connections", 2)
    refused, _, *later = origin.requests()
    assert min(request.time for request in later) >= refused.time + 1


def test_a_server_that_asks_for_a_day_is_not_waited_for(cli, origin):
    origin.fault("status", code=429, headers={"Retry-After": "86400"})
    assert "86400 s" in cli("prefetch", origin.put(NAME, SMALL), code=3).stderr


@pytest.mark.parametrize("trouble", ["refuses", "hangs", "lacks the file", "corrupts"])
def test_the_second_mirror_takes_over_from_the_first(cli, make_origin, dead_url, cache_dir, published, trouble):
    first, second = make_origin(), make_origin()
    second.put(NAME, SMALL)
    if trouble == "refuses":
        first.stop()
    elif trouble != "lacks the file":
        first.put(NAME, SMALL)
        first.fault("silent" if trouble == "hangs" else "flip", times=ALWAYS)
    options = ["--mirror", first.url, "--mirror", second.url, "--retries", 1, "--idle-timeout", "500ms"]
    assert_fetches(cli, cache_dir, f"{dead_url}/{NAME}", SMALL, *published(SMALL), *options)
    assert len(first.requests()) == {"refuses": 0, "corrupts": 2}.get(trouble, 1)


def test_wrong_bytes_are_reported_before_a_mirror_that_is_down(cli, origin, dead_url, tmp_path):
    listed = write(tmp_path / "sums", sums({NAME: PLAIN}))
    options = ["--mirror", origin.url, "--mirror", dead_url, "--retries", 0, "--checksums", listed]
    assert "cannot connect" in cli("prefetch", origin.put(NAME, SMALL), *options, code=4).stderr
