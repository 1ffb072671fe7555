"""s3:// against a real MinIO, which checks every signature."""

import json
import subprocess
from urllib.parse import quote

import pytest
from formats.tables import read_table
from support import MIB, iceberg, wait_until
from support.command import Command
from support.data import bulky_rows, digests, files_of, jsonl, shards, write_all

ENDPOINT = "http://127.0.0.1:9000"
KEYS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret"}
# A page of a listing has 1,000 keys.
MANY = shards(2100, rows=1, name="{:04}.jsonl")
ODD = shards(1, name="a+b=c%d é.jsonl.gz") | {"large.jsonl": jsonl(bulky_rows(20 * MIB))}
PUBLIC = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}


def s3(*args):
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "testkey:testsecret"]
    command = ["curl", "--silent", "--show-error", "--fail", *signing, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    return subprocess.run([*command, *args], capture_output=True, text=True, check=False)


def put(*args):
    result = s3("-X", "PUT", *args)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module", autouse=True)
def minio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    variables = {"MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": "testsecret"}
    variables |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    (folder / "data").mkdir()
    # It syncs every object, which takes minutes on a disk.
    subprocess.run(["mount", "-t", "tmpfs", "none", folder / "data"], check=True)
    with Command(folder) as command:
        command.spawn("minio", "server", "--address", "127.0.0.1:9000", "--certs-dir", "certs", "data", env=variables)
        wait_until(lambda: s3("-X", "PUT", f"{ENDPOINT}/private").returncode == 0, "MinIO", timeout=60)
        put(f"{ENDPOINT}/public")
        resources = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
        policy = {"Version": "2012-10-17", "Statement": [PUBLIC | {"Resource": resources}]}
        put("--data", json.dumps(policy), f"{ENDPOINT}/public?policy=")
        files = write_all(folder / "files", MANY | ODD)
        put("--parallel", "--parallel-max", "4", "-T", f"{files}/[0000-2099].jsonl", f"{ENDPOINT}/private/many/")
        for name in ODD:
            for bucket in ("private", "public"):
                put("-T", files / name, f"{ENDPOINT}/{bucket}/odd/{quote(name)}")
        yield
    subprocess.run(["umount", "--lazy", folder / "data"], check=True)


@pytest.fixture(autouse=True)
def endpoint(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", ENDPOINT)


def test_a_listing_of_three_pages_gives_every_object(cli):
    assert files_of(cli.prefetch("s3://private/many", env=KEYS, timeout=120)) == digests(MANY)


def test_a_glob_reaches_into_the_last_page(cli):
    assert list(files_of(cli.prefetch("s3://private/many/209[89].*", env=KEYS))) == ["2098.jsonl", "2099.jsonl"]


def test_odd_names_and_parallel_ranges_are_signed_correctly(cli):
    cli("prefetch", "s3://private/odd/", "-o", "m.json", env=KEYS)
    assert files_of(cli.prefetch("m.json", "--cache-dir", "second", env=KEYS)) == digests(ODD)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_public_bucket_needs_no_credentials(cli, scheme):
    assert files_of(cli.prefetch(f"{scheme}://public/odd", env={"STORAGE_EMULATOR_HOST": ENDPOINT})) == digests(ODD)


def test_the_initializers_variables_are_honoured(cli):
    variables = {"STORAGE_URI": "s3://private/odd", "AWS_ENDPOINT_URL": None, "ENDPOINT": ENDPOINT}
    variables |= {"ACCESS_KEY_ID": "testkey", "SECRET_ACCESS_KEY": "testsecret", "REGION": "us-east-1"}
    assert files_of(cli.prefetch("s3://private/odd", env=variables)) == digests(ODD)


def test_a_role_is_assumed_with_a_signature_that_minio_accepts(cli):
    variables = {"STORAGE_URI": "s3://private/odd", "ACCESS_KEY_ID": "testkey", "ROLE_ARN": "arn:aws:iam::1:role/r"}
    assert files_of(cli.prefetch("s3://private/odd", env=variables | {"SECRET_ACCESS_KEY": "testsecret"})) == digests(
        ODD
    )
    assert "role" in cli("prefetch", "s3://private/many", env=variables | {"SECRET_ACCESS_KEY": "wrong"}, code=3).stderr


@pytest.mark.parametrize(
    ("source", "variables", "said"),
    [
        ("private/odd", {}, "no credentials were found"),
        ("private/odd", KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        ("absent/odd", KEYS, "NoSuchBucket"),
        ("private/absent", KEYS, "404"),
    ],
)
def test_a_refusal_fails_at_once_and_says_why(cli, source, variables, said):
    result = cli("prefetch", f"s3://{source}", env=variables, code=3)
    assert said in result.stderr
    assert "trying again" not in result.stderr


def test_an_iceberg_table_gives_pyicebergs_rows_and_then_needs_no_bucket(cli, tmp_path):
    keys = {"s3.access-key-id": "testkey", "s3.secret-access-key": "testsecret"}
    options = keys | {"s3.endpoint": ENDPOINT, "s3.region": "us-east-1"}
    with iceberg.catalog(tmp_path, "s3://private/warehouse", **options) as catalog:
        table = iceberg.evolved(catalog)
        expected = iceberg.rows_of(table)
    # As Kubeflow's data cache spells it.
    cli("prefetch", iceberg.source(table).replace("s3:", "s3a:"), "-o", "m.json", env=KEYS)
    cli("prefetch", "m.json", "--cache-dir", "second", env=KEYS)
    rows = read_table(tmp_path / "m.json", offline=True).to_pylist()
    assert sorted(rows, key=lambda row: row["id"]) == expected
