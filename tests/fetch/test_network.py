"""Proxies and certificates."""

import pytest
from support.data import digests, files_of, shards, write_all
from support.relay import Relay, certificate

FILES = shards(1)
(NAME,) = FILES


@pytest.fixture(autouse=True)
def served(origin, monkeypatch):
    write_all(origin.root, FILES)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def authority(tmp_path):
    return certificate(tmp_path, "authority")


@pytest.fixture
def secure(origin, tmp_path, authority):
    with Relay(origin.url, tls=certificate(tmp_path, "server", issuer=authority)) as front:
        yield front


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_ca_is_trusted_only_when_it_is_named(cli, secure, authority, variable):
    url = f"{secure.url}/{NAME}"
    assert "SSL_CERT_FILE" in cli("prefetch", url, code=3).stderr
    assert files_of(cli.prefetch(url, env={variable: authority[0]})) == digests(FILES)


def test_a_self_signed_certificate_is_trusted_when_it_is_named(cli, origin, authority, tmp_path):
    with Relay(origin.url, tls=authority) as front:
        cli("prefetch", f"{front.url}/{NAME}", env={"SSL_CERT_FILE": certificate(tmp_path, "other")[0]}, code=3)
        cli("prefetch", f"{front.url}/{NAME}", env={"SSL_CERT_FILE": authority[0]})


@pytest.mark.parametrize("self_signed", [False, True])
def test_a_certificate_for_another_host_is_refused(cli, origin, authority, tmp_path, self_signed):
    shown = certificate(tmp_path, "server", issuer=None if self_signed else authority, host="127.0.0.9")
    with Relay(origin.url, tls=shown) as front:
        trusted = shown if self_signed else authority
        assert "certificate" in cli("prefetch", f"{front.url}/{NAME}", env={"SSL_CERT_FILE": trusted[0]}, code=3).stderr
    assert not origin.requests()


def test_a_ca_file_that_cannot_be_read_is_named_and_does_not_stop_plain_http(cli, origin, secure):
    assert "absent.pem" in cli("prefetch", f"{secure.url}/{NAME}", env={"SSL_CERT_FILE": "absent.pem"}, code=2).stderr
    cli("prefetch", f"{origin.url}/{NAME}", env={"SSL_CERT_FILE": "absent.pem"})


def test_https_goes_through_the_proxy(cli, secure, authority):
    with Relay(secure.url, proxy=True) as proxy:
        cli("prefetch", f"{secure.url}/{NAME}", env={"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": authority[0]})
        assert proxy.lines == [f"CONNECT {secure.url.removeprefix('https://')}"]


def test_http_goes_through_the_proxy(cli, origin, dead_url):
    with Relay(origin.url, proxy=True) as proxy:
        assert files_of(cli.prefetch(f"{dead_url}/{NAME}", env={"http_proxy": proxy.url})) == digests(FILES)


def test_no_proxy_exempts_a_host(cli, secure, authority, dead_url):
    variables = {"HTTPS_PROXY": dead_url.replace("://", "://me:SECRET@"), "SSL_CERT_FILE": authority[0]}
    assert "SECRET" not in cli("prefetch", f"{secure.url}/{NAME}", "--retries", 0, env=variables, code=3).stderr
    cli("prefetch", f"{secure.url}/{NAME}", env=variables | {"NO_PROXY": "localhost,127.0.0.1"})


def test_a_redirect_from_https_to_http_is_warned_of(cli, origin, make_origin, secure, authority):
    plain = make_origin(origin.root)
    origin.fault("status", code=302, headers={"Location": f"{plain.url}/{NAME}"}, times=None, method=None)
    message = cli("prefetch", f"{secure.url}/{NAME}", env={"SSL_CERT_FILE": authority[0]}).stderr
    assert "warning" in message and "plain http" in message
