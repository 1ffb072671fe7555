"""s3://, gs:// and az:// against a stand-in. tests/cluster has the same against a real MinIO."""

import base64
import hashlib
import json
import zlib

import pytest
from support import MIB
from support.cloud import Cloud, error
from support.data import bulky_rows, digests, files_of, jsonl, sha256, shards, write

FILES = shards(5, name="part {:03}.jsonl.gz")
KEYS = {"AWS_ACCESS_KEY_ID": "ENVKEY", "AWS_SECRET_ACCESS_KEY": "SECRET"}
AZURE_KEY = base64.b64encode(b"key").decode()
SOURCE = "s3://bucket/set"


@pytest.fixture
def cloud(monkeypatch):
    with Cloud() as server:
        server.objects |= {f"set/{name}": content for name, content in FILES.items()}
        server.objects |= {"set/": b"", "set/_SUCCESS": b"", "set-old/part 000.jsonl.gz": b"not this"}
        for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "AZURE_STORAGE_ENDPOINT"):
            monkeypatch.setenv(name, server.url)
        yield server


@pytest.fixture
def keys(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)


def assumed(key):
    """What STS answers."""
    fields = {"AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": "2100-01-01T00:00:00Z"}
    keys = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
    return f"<AssumeRoleResponse>{result}</AssumeRoleResponse>"


def profile(key, name="default"):
    return f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = SECRET\n"


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_public_prefix_is_listed_over_several_pages_and_opens_offline(cli, cloud, scheme):
    manifest = cli.prefetch(f"{scheme}://bucket/set")
    assert files_of(manifest) == digests(FILES)
    assert (len(cloud.reads()), {request.authorization for request in cloud.requests}) == (len(FILES), {""})
    cloud.requests.clear()
    assert cli.prefetch(f"{scheme}://bucket/set", "--offline") == manifest
    assert not cloud.requests


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_large_object_comes_in_ranges(cli, cloud, scheme):
    content = cloud.objects["big.jsonl"] = jsonl(bulky_rows(9 * MIB))
    assert files_of(cli.prefetch(f"{scheme}://bucket/big.jsonl")) == {"big.jsonl": sha256(content)}
    assert len(cloud.reads()) == 5


@pytest.mark.parametrize("glob", ["set/*[13].jsonl.gz", "set/part 00{1,3}.jsonl.gz", "set/**/part ??[13]*"])
def test_a_glob_chooses_objects(cli, cloud, glob):
    assert list(files_of(cli.prefetch(f"s3://bucket/{glob}"))) == ["part 001.jsonl.gz", "part 003.jsonl.gz"]


def test_an_object_is_read_from_a_bucket_that_cannot_be_listed(cli, cloud):
    cloud.gate = lambda request: not request.key and error(403, "AccessDenied")
    assert list(files_of(cli.prefetch(f"{SOURCE}/part 002.jsonl.gz"))) == ["part 002.jsonl.gz"]
    assert "no credentials were found" in cli("prefetch", SOURCE, code=3).stderr


def test_only_a_changed_object_is_fetched_again(cli, cloud):
    cli.prefetch(SOURCE)
    cloud.objects["set/part 001.jsonl.gz"] = FILES["part 004.jsonl.gz"]
    cloud.requests.clear()
    assert files_of(cli.prefetch(SOURCE))["part 001.jsonl.gz"] == sha256(FILES["part 004.jsonl.gz"])
    assert [request.key for request in cloud.reads()] == ["set/part 001.jsonl.gz"]


def test_a_listing_goes_on_after_a_page_fails(cli, cloud):
    cloud.gate = lambda request: len(cloud.requests) == 3 and error(503, "SlowDown")
    assert files_of(cli.prefetch(SOURCE)) == digests(FILES)


def test_a_bucket_can_be_a_mirror_and_hold_a_manifest(cli, cloud, dead_url, tmp_path):
    manifest = cli.prefetch(f"{dead_url}/part 00{{0..4}}.jsonl.gz", "--mirror", SOURCE)
    assert files_of(manifest) == digests(FILES)
    cli("prefetch", SOURCE, "-o", "m.json")
    cloud.objects["job.json"] = (tmp_path / "m.json").read_bytes()
    assert files_of(cli.prefetch("s3://bucket/job.json", "--cache-dir", "second")) == digests(FILES)


@pytest.mark.parametrize(
    ("scheme", "variables", "sent"),
    [
        ("s3", KEYS | {"AWS_REGION": "eu-west-3"}, "ENVKEY/"),
        ("s3", {"AWS_ACCESS_KEY_ID": "", "ACCESS_KEY_ID": "NOTOURS"}, "FILEKEY/"),
        ("s3", {"AWS_PROFILE": "work"}, "WORKKEY/"),
        ("s3", {"STORAGE_URI": SOURCE, "ACCESS_KEY_ID": "PODKEY", "SECRET_ACCESS_KEY": "s"}, "PODKEY/"),
        ("gs", {"GOOGLE_BEARER_TOKEN": "SECRET"}, "Bearer SECRET"),
        ("az", {"AZURE_STORAGE_ACCOUNT": "me", "AZURE_STORAGE_KEY": AZURE_KEY}, "SharedKey me:"),
        ("az", {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=me;AccountKey={AZURE_KEY}"}, "SharedKey me:"),
        ("az", {"AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=SECRET"}, "sig=SECRET"),
    ],
)
def test_each_clouds_usual_credentials_are_found(cli, cloud, home, scheme, variables, sent):
    write(home / ".aws/credentials", profile("FILEKEY") + profile("WORKKEY", "work"))
    cloud.gate = lambda request: sent not in request.authorization + request.path and error(403, "AccessDenied")
    assert files_of(cli.prefetch(f"{scheme}://bucket/set", env=variables)) == digests(FILES)
    cloud.gate = lambda request: error(403, "AccessDenied")
    assert "SECRET" not in cli("prefetch", f"{scheme}://bucket/other", env=variables, code=3).stderr.split("hint")[0]


def test_the_initializers_role_is_assumed_with_its_keys(cli, cloud):
    def gate(request):
        if request.command == "POST" and "PODKEY/" in request.authorization and "Action=AssumeRole&" in request.form:
            return 200, {}, assumed("ASSUMED")
        return "ASSUMED/" not in request.authorization and error(403, "AccessDenied")

    cloud.gate = gate
    variables = {
        "STORAGE_URI": SOURCE,
        "ACCESS_KEY_ID": "PODKEY",
        "SECRET_ACCESS_KEY": "s",
        "ROLE_ARN": "arn:aws:iam::1:role/r",
    }
    assert files_of(cli.prefetch(SOURCE, env=variables)) == digests(FILES)


def test_the_initializers_role_is_assumed_with_an_instances_role_too(cli, cloud):
    def gate(request):
        if request.command == "POST" and "ROLEKEY/" in request.authorization and "Action=AssumeRole&" in request.form:
            return 200, {}, assumed("ASSUMED")

    cloud.gate = gate
    variables = {"STORAGE_URI": SOURCE, "ROLE_ARN": "arn:aws:iam::1:role/r", "AWS_EC2_METADATA_DISABLED": None}
    cli.prefetch(SOURCE, env=variables | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": cloud.url})
    assert {"ASSUMED/" in request.authorization for request in cloud.reads()} == {True}


@pytest.mark.parametrize("pattern", ["raw/", "raw/*", "set/raw/*", "*/raw/*", "set/raw/"])
def test_the_initializer_ignores_a_folder_by_its_name_or_its_whole_key(cli, cloud, tmp_path, pattern):
    cloud.objects |= {"set/raw/a.bin": b"a", "set/raw/deep/b.bin": b"b", "set/rawer.bin": b"c"}
    cli("initializer", "--output", "out", env={"STORAGE_URI": SOURCE, "IGNORE_PATTERNS": pattern})
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*FILES, "rawer.bin"}


@pytest.mark.parametrize("disabled", ["true", None])
def test_the_metadata_service_is_asked_unless_it_is_disabled(cli, cloud, disabled):
    cli.prefetch(SOURCE, env={"AWS_EC2_METADATA_SERVICE_ENDPOINT": cloud.url, "AWS_EC2_METADATA_DISABLED": disabled})
    assert any(request.path.startswith("/latest/") for request in cloud.requests) == (not disabled)
    assert {"ROLEKEY/" in request.authorization for request in cloud.reads()} == {not disabled}


def test_a_bucket_in_another_region_is_followed_there(cli, cloud, keys):
    moved = error(301, "PermanentRedirect", x_amz_bucket_region="ap-south-1")
    cloud.gate = lambda request: "/ap-south-1/" not in request.authorization and moved
    assert files_of(cli.prefetch(SOURCE, "--retries", 0)) == digests(FILES)


@pytest.mark.parametrize("renewed", [True, False])
def test_credentials_that_expire_in_mid_file_are_read_again_or_named(cli, cloud, home, renewed):
    def gate(request):
        if len(cloud.reads()) > 1 and "OLDKEY/" in request.authorization:
            write(home / ".aws/credentials", profile("NEWKEY" if renewed else "OLDKEY"))
            return error(400, "ExpiredToken")

    write(home / ".aws/credentials", profile("OLDKEY"))
    cloud.objects["big.jsonl"], cloud.gate = jsonl(bulky_rows(17 * MIB)), gate
    result = cli("prefetch", "s3://bucket/big.jsonl", "--connections", 1, code=0 if renewed else 3)
    assert ("credentials have expired" in result.stderr) != renewed


def test_a_prefix_with_nothing_under_it_exits_3(cli, cloud, keys):
    assert "s3://bucket/absent" in cli("prefetch", "s3://bucket/absent", code=3).stderr


def encoded(digest):
    return base64.b64encode(digest).decode()


RIGHT, WRONG = b'{"n": 1}\n', b'{"n": 7}\n'
MD5 = hashlib.md5(RIGHT)


@pytest.mark.parametrize(
    ("scheme", "header", "value"),
    [
        ("s3", "x-amz-checksum-crc32", encoded(zlib.crc32(RIGHT).to_bytes(4, "big"))),
        ("s3", "x-amz-checksum-sha256", encoded(hashlib.sha256(RIGHT).digest())),
        ("gs", "x-goog-hash", f"md5={encoded(MD5.digest())}"),
        ("az", "x-ms-blob-content-md5", encoded(MD5.digest())),
        ("az", "Content-MD5", encoded(MD5.digest())),
    ],
)
@pytest.mark.parametrize("wrong_replies", [1, 99])
def test_a_clouds_own_checksum_catches_a_changed_byte(cli, cloud, scheme, header, value, wrong_replies):
    def gate(request):
        if request.key and request.command == "GET":
            headers = request.reply()[1]
            headers.pop("Content-Range", None)
            return 200, headers | {header: value}, WRONG if len(cloud.reads()) <= wrong_replies else RIGHT

    cloud.objects["one/a.jsonl"], cloud.gate = RIGHT, gate
    if wrong_replies == 1:
        assert files_of(cli.prefetch(f"{scheme}://bucket/one")) == {"a.jsonl": sha256(RIGHT)}
    else:
        assert header.lower() in cli("prefetch", f"{scheme}://bucket/one", "--retries", 1, code=4).stderr.lower()


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_key_that_names_no_path_is_left_out_aloud(cli, cloud, scheme):
    cloud.objects["set/old//part.jsonl"] = RIGHT
    assert "old//part.jsonl" in cli("prefetch", f"{scheme}://bucket/set").stderr
    assert files_of(cli.prefetch(f"{scheme}://bucket/set")) == digests(FILES)


@pytest.mark.parametrize(
    "address", ["abfss://bucket@me.dfs.core.windows.net", "wasbs://bucket@me.blob.core.windows.net"]
)
def test_azures_other_schemes(cli, cloud, address):
    assert files_of(cli.prefetch(f"{address}/set")) == digests(FILES)


@pytest.mark.parametrize("kind", ["role", "process", "region alone"])
def test_an_aws_profile_without_keys_of_its_own(cli, cloud, home, kind):
    keys = write(home / "keys.json", json.dumps({"Version": 1, "AccessKeyId": "INDIRECT", "SecretAccessKey": "s"}))
    lines = {
        "role": "role_arn = arn:aws:iam::1:role/r\nsource_profile = base",
        "process": f"credential_process = cat {keys}",
        "region alone": "region = eu-north-1",
    }
    write(home / ".aws/config", f"[profile work]\n{lines[kind]}\n")
    write(home / ".aws/credentials", profile("BASEKEY", "base"))
    cloud.gate = lambda request: "BASEKEY/" in request.authorization and (200, {}, assumed("INDIRECT"))
    assert files_of(cli.prefetch(SOURCE, env={"AWS_PROFILE": "work"})) == digests(FILES)
    assert {"INDIRECT/" in request.authorization for request in cloud.reads()} == {kind != "region alone"}


def test_an_aws_profile_that_gives_no_keys_is_not_passed_over(cli, cloud, home):
    write(home / ".aws/config", "[default]\ncredential_process = sh -c 'echo SECRET >&2; exit 1'\n")
    message = cli("prefetch", SOURCE, code=3).stderr
    assert "profile `default` gives no keys" in message
    assert "SECRET" not in message


def test_googles_external_account_trades_its_token(cli, cloud, home):
    def gate(request):
        if request.command == "POST" and "subject_token=OUTSIDE" in request.form:
            return 200, {}, json.dumps({"access_token": "TRADED"})
        return request.authorization != "Bearer TRADED" and error(403, "AccessDenied")

    account = {"type": "external_account", "audience": "pool", "subject_token_type": "jwt", "token_url": cloud.url}
    account["credential_source"] = {"file": str(write(home / "token", "OUTSIDE\n"))}
    cloud.gate, variables = gate, {"GOOGLE_APPLICATION_CREDENTIALS": write(home / "a.json", json.dumps(account))}
    assert files_of(cli.prefetch("gs://bucket/set", env=variables)) == digests(FILES)
