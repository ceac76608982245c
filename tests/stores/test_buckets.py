"""Credentials, and all that can be wrong with a bucket: a cold start, a named cause, and a later save that works."""

import itertools
import json
from http.server import BaseHTTPRequestHandler

import pytest

from compilecache.store.backends.address import open_store
from hack.testbed import servers
from hack.testbed.proxy import Proxy
from tests.helpers import Fleet, cli, cli_json, contents, forked, kernels, noise, serving, write

LARGE = {"inductor/large": noise(20 << 20)}


@pytest.fixture
def proxy(s3):
    with Proxy(s3.endpoint).running() as running:
        yield running


def test_a_wrong_bucket_is_named(s3, tmp_path):
    pod = Fleet(tmp_path, s3.url("misspelt")).pod(kernels("a"))
    for result in (pod.load(), pod.save()):
        assert (result.status, result.reason) == ("error", "BucketNotFound")
        assert "s3://misspelt/" in result.message


def test_a_fork_of_a_process_that_has_used_a_bucket_is_told_so_and_does_not_hang(s3, tmp_path):
    def in_the_fork():
        for result in (fleet.pod(load_timeout=20).load(), fleet.pod(kernels("b"), save_timeout=20).save()):
            assert (result.reason, "a forked process" in result.message) == ("LocalError", True), result

    fleet = Fleet(tmp_path, s3.url())
    assert fleet.pod(kernels("a")).save().status == "saved"
    assert forked(in_the_fork)() == 0
    assert fleet.warm_pod().files == kernels("a")


def test_a_running_pod_follows_its_secret(s3, tmp_path):
    secret = tmp_path / "secret"
    pod = Fleet(tmp_path, s3.url().rpartition("=")[0] + f"={secret}").pod(kernels("a"))
    secret.mkdir()  # What the kubelet mounts for a Secret that does not exist.
    assert "is missing, or has no AWS_*" in pod.load().message

    servers.secret(secret, servers.WRITER | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    for result in (pod.load(), pod.save()):
        assert (result.reason, "SignatureDoesNotMatch" in result.message) == ("AccessDenied", True)
        assert "hunter2" not in result.message

    servers.secret(secret, {"AWS_ACCESS_KEY_ID": "two\nlines"})
    assert "characters in it that cannot be right" in pod.load().message

    servers.secret(secret, servers.READER)
    assert (pod.load().status, pod.save().reason) == ("miss", "StoreUnwritable")

    as_people_save_it = {name: f"\ufeff{value}\r\n" for name, value in servers.WRITER.items()}
    servers.secret(secret, as_people_save_it | {"AWS_PAGER": "for another program", "AWS_ALLOW_HTTP": "true"})
    assert pod.save().status == "saved"


def test_a_private_authority_is_trusted_only_if_given(s3, tmp_path):
    refused = Fleet(tmp_path, s3.url(endpoint=s3.tls_endpoint)).pod().load()
    assert (refused.reason, "unknown authority" in refused.message) == ("StoreUnavailable", True)
    url = s3.url(endpoint=s3.tls_endpoint, credentials=servers.WRITER | {"ca.crt": s3.ca})
    assert Fleet(tmp_path, url).pod(kernels("a")).save().status == "saved"


@pytest.mark.parametrize(("fault", "cause"), [("hang", "did not answer in time"), ("drop", "closed the connection")])
def test_a_server_that_fails_is_named_and_then_used_again(s3, proxy, tmp_path, fault, cause):
    url = s3.url(endpoint=proxy.endpoint)
    pod = Fleet(tmp_path, url).pod(kernels("a"), backend=open_store(url, timeout=2))
    proxy.fault = lambda *_: fault
    for result in (pod.load(), pod.save()):
        assert (result.reason, cause in result.message) == ("StoreUnavailable", True), result.message
    proxy.fault = lambda *_: None
    assert pod.using(backend=open_store(url)).save().status == "saved"


def test_the_deadline_holds_when_the_server_hangs_in_mid_transfer(s3, proxy, tmp_path):
    fleet = Fleet(tmp_path, s3.url(endpoint=proxy.endpoint))
    fleet.pod(LARGE).save()
    proxy.bytes_served = 0
    proxy.fault = lambda *_: proxy.bytes_served > 5 << 20 and "hang"
    pod = fleet.pod(load_timeout=2)
    assert (pod.load().reason, pod.files) == ("TimedOut", {})


def test_connections_that_drop_in_mid_transfer_are_retried_and_not_taken_for_damage(s3, proxy, tmp_path):
    fleet, drops = Fleet(tmp_path, s3.url(endpoint=proxy.endpoint)), []

    def drop_twice():
        seen = itertools.count()
        proxy.fault = lambda data, _: len(data) > 10_000 and next(seen) in (5, 30) and (drops.append(1) or "drop")

    drop_twice()
    assert fleet.pod(LARGE).save().status == "saved"
    drop_twice()
    assert (fleet.warm_pod().files, len(drops)) == (LARGE, 4)


def test_a_load_reads_neighbouring_frames_at_once_and_nothing_twice(s3, proxy, tmp_path):
    fleet = Fleet(tmp_path, s3.url(endpoint=proxy.endpoint))
    fleet.pod({f"inductor/{n}": noise(1 << 17, n) * 32 for n in range(30)}).save()
    proxy.requests.clear()
    proxy.bytes_served = 0
    assert fleet.warm_pod(read_only=True).files
    assert proxy.requests == {"GET": 4}  # A listing, the layer's end, and two spans.
    assert proxy.bytes_served < 1.1 * 30 * (1 << 17)


def test_the_command_line_takes_the_usual_variables(s3, tmp_path, monkeypatch):
    for name, value in (servers.WRITER | {"AWS_ENDPOINT_URL": s3.endpoint}).items():
        monkeypatch.setenv(name, value)
    flags = ["--store", s3.url().partition("?")[0], "--dir", tmp_path / "root"]
    write(tmp_path / "root", kernels("a"))
    assert cli_json("save", *flags)["status"] == "saved"
    assert cli("clear", *flags[2:]).returncode == 0
    assert (cli_json("load", *flags)["status"], contents(tmp_path / "root")) == ("loaded", kernels("a"))


def test_a_pods_identity_is_exchanged_for_credentials(s3, tmp_path, monkeypatch):
    class Agent(BaseHTTPRequestHandler):
        """As EKS Pod Identity's does."""

        def do_GET(self):
            is_known = next(asked) >= 5  # On a new node, it has not heard of the pod at first.
            self.send_response(200 if is_known and self.headers["Authorization"] == "pod-token" else 403)
            self.end_headers()
            keys = dict(zip(("AccessKeyId", "SecretAccessKey"), servers.WRITER.values(), strict=True))
            self.wfile.write(json.dumps(keys | {"Token": "", "Expiration": "2999-01-01T00:00:00Z"}).encode())

    asked = itertools.count()
    (tmp_path / "token").write_text("pod-token")
    with serving(Agent) as agent:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://127.0.0.1:{agent.server_port}/v1/credentials")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
        result = Fleet(tmp_path, s3.url().partition("&credentials")[0]).pod().load()
    assert (result.status, result.reason) == ("miss", "")


def test_no_credentials_at_all_is_named(s3, tmp_path):
    url = s3.url().partition("&credentials")[0]  # conftest.py gives a dead service.
    result = Fleet(tmp_path, url).pod(backend=open_store(url, timeout=2)).load()
    assert (result.reason, "no credentials were given" in result.message) == ("AccessDenied", True)


@pytest.mark.parametrize("method", [b"GET", b"PUT"])
def test_a_request_that_stalls_once_is_tried_again(s3, proxy, tmp_path, method):
    url, stalled = s3.url(endpoint=proxy.endpoint), []
    pod = Fleet(tmp_path, url).pod(kernels("a"))
    proxy.fault = lambda data, _: data.startswith(method) and not stalled and (stalled.append(1) or "hang")
    assert (pod.using(backend=open_store(url, timeout=12)).save().status, stalled) == ("saved", [1])


def test_the_environment_neither_adds_to_given_keys_nor_redirects_them(s3, proxy, tmp_path, monkeypatch):
    sent = []
    proxy.fault = lambda data, _: sent.append(data)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "for-another-cloud")
    assert Fleet(tmp_path, s3.url(endpoint=proxy.endpoint)).pod().load().status == "miss"
    assert b"for-another-cloud" not in b"".join(sent)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.endpoint)
    sent.clear()
    assert (Fleet(tmp_path, s3.url()).pod().load().status, sent) == ("miss", [])


def test_an_endpoint_that_makes_the_client_panic_is_an_error_like_any_other(s3, tmp_path):
    assert Fleet(tmp_path, s3.url(endpoint="http://127.0.0.1:99999")).pod().load().reason == "StoreUnavailable"
