"""What a Secret, the environment and a proxy do to a bucket's requests, as a server on loopback sees them."""

import json
import re
import traceback
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from compilecache.agent import proxy
from compilecache.protocol.outcomes import CacheError
from compilecache.store.backends.address import open_store
from compilecache.store.backends.bucket_access import Access
from hack.testbed import servers
from tests.helpers import Fleet, kernels, loopback_tls, serving

TOKEN = {"access_token": "from-the-identity", "expires_in": 3600}


@pytest.fixture
def server(tmp_path, request):
    """It takes every request. With the parameter "tls", it has an authority of its own."""
    seen, tls, ca = [], None, ""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            seen.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body))
            answer = json.dumps(TOKEN).encode() if "oauth2" in self.path else b""
            self.send_response(200)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", len(answer))
            self.end_headers()
            self.wfile.write(answer)

        do_PUT = do_POST = do_DELETE = answer

    if getattr(request, "param", "") == "tls":
        ca, tls = loopback_tls(tmp_path)
    with serving(Handler, tls) as running:
        yield SimpleNamespace(url=f"http{'s' if tls else ''}://127.0.0.1:{running.server_port}", seen=seen, ca=ca)


def store(tmp_path, scheme, endpoint, secret):
    return open_store(f"{scheme}://b/p?endpoint={endpoint}&credentials={servers.secret(tmp_path / 'secret', secret)}")


@pytest.mark.parametrize("given_in", ["the Secret", "the environment"])
def test_kms_requester_pays_single_deletes_and_client_options(server, tmp_path, monkeypatch, given_in):
    settings = {
        "AWS_SERVER_SIDE_ENCRYPTION": "aws:kms",
        "AWS_SSE_KMS_KEY_ID": "alias/cache",
        "AWS_REQUEST_PAYER": "true",
        "AWS_DISABLE_BULK_DELETE": "true",
        "AWS_USER_AGENT": "my agent",
    }
    for name, value in settings.items() if given_in == "the environment" else ():
        monkeypatch.setenv(name, value)
    backend = store(tmp_path, "s3", server.url, servers.WRITER | (settings if given_in == "the Secret" else {}))
    backend.mark("a")
    backend.delete("a")
    put, delete = server.seen
    names = ("x-amz-server-side-encryption-aws-kms-key-id", "x-amz-request-payer", "User-Agent")
    assert ([put.headers[name] for name in names], delete.method) == (
        ["alias/cache", "requester", "my agent"],
        "DELETE",
    )


def test_s3_express_is_a_setting(tmp_path):
    folder = servers.secret(tmp_path, servers.WRITER | {"AWS_S3_EXPRESS": "true"})
    assert Access("s3://b--use1-az4--x-s3", credentials=str(folder)).settings()["AWS_S3_EXPRESS"] == "true"


def test_the_secret_beats_the_environment_and_the_url_beats_both(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "of-the-webhook")
    elsewhere = {
        "AWS_BUCKET_NAME": "other",
        "AWS_ENDPOINT": "http://127.0.0.1:9",
        "AWS_DEFAULT_REGION": "of-the-secret",
    }
    store(tmp_path, "s3", server.url, servers.WRITER | elsewhere).mark("a")
    assert (server.seen[0].path, "/of-the-secret/s3/" in server.seen[0].headers["Authorization"]) == ("/b/p/a", True)


def test_an_unknown_key_is_reported_and_stops_nothing(s3, tmp_path):
    odd = {"AWS_SSE_KMS_KEYID": "two\nlines", "aws_region": "x", "password": "another program's"}
    fleet = Fleet(tmp_path, s3.url(credentials=servers.WRITER | odd))
    assert fleet.pod(kernels("a")).save().status == "saved"
    result = fleet.pod().load()
    assert (result.status, result.reason) == ("loaded", "UnknownSetting")
    assert result.message.endswith(": AWS_SSE_KMS_KEYID, aws_region")


@pytest.mark.parametrize("server", ["tls"], indirect=True)
@pytest.mark.parametrize(
    ("secret", "authorization", "query"),
    [({}, "Bearer from-the-identity", ""), ({"AZURE_STORAGE_SAS_TOKEN": "sig=given"}, None, "sig=given")],
)
def test_azures_workload_identity_is_used_unless_the_secret_has_credentials(
    server, tmp_path, monkeypatch, secret, authorization, query
):
    (tmp_path / "token").write_text("the-pods-token")
    injected = {"CLIENT_ID": "c", "TENANT_ID": "t", "FEDERATED_TOKEN_FILE": tmp_path / "token"}
    for name, value in (injected | {"AUTHORITY_HOST": server.url}).items():
        monkeypatch.setenv(f"AZURE_{name}", str(value))
    store(tmp_path, "az", server.url, {"AZURE_STORAGE_ACCOUNT_NAME": "acct", "ca.crt": server.ca} | secret).mark("a")
    *exchanges, put = server.seen
    assert (put.headers["Authorization"], put.path.partition("?")[2]) == (authorization, query)
    assert [b"client_assertion=the-pods-token" in exchange.body for exchange in exchanges] == [True] * (not secret)


def test_azures_endpoint_names_the_account():
    settings = Access.parse("az://caches?endpoint=https://acct.blob.core.windows.net").settings()
    assert settings["AZURE_STORAGE_ACCOUNT_NAME"] == "acct"


def test_the_models_proxy_carries_the_requests(server, tmp_path, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    for name, value in proxy.variables({"COMPILECACHE_MODEL_http_proxy": server.url}, "s3://b").items():
        monkeypatch.setenv(name, value)
    store(tmp_path, "s3", "http://127.0.0.1:9", servers.WRITER).mark("a")
    assert server.seen[0].path == "http://127.0.0.1:9/b/p/a"


def test_the_clusters_own_services_are_reached_directly():
    given = {"HTTPS_PROXY": "own", "COMPILECACHE_MODEL_HTTPS_PROXY": "from-a-config-map", "no_proxy": "a.example"}
    found = proxy.variables(given, "s3://b?endpoint=http://minio:9000&region=r")
    assert found["HTTPS_PROXY"] == "own"
    assert {"a.example", ".svc", "169.254.0.0/16", "minio"} < set(found["NO_PROXY"].split(","))
    assert proxy.variables({}, "s3://b") == {}


def test_a_proxy_that_refers_to_another_variable_is_completed_or_left_out():
    given = {"HTTP_PROXY": "http://$(KNOWN):3128", "COMPILECACHE_MODEL_KNOWN": "p", "HTTPS_PROXY": "http://$(UNKNOWN)"}
    found = proxy.variables(given, "s3://b")
    assert (found["HTTP_PROXY"], found["HTTPS_PROXY"]) == ("http://p:3128", "")


def test_what_a_secret_holds_for_other_programs_does_not_cost_the_cache(tmp_path):
    others = {
        "GOOGLE_APPLICATION_CREDENTIALS": "{\n}",
        "GOOGLE_SERVICE_ACCOUNT": "me@example.com",
        "GOOGLE_PROXY_URL": "",
    }
    access = Access(
        "gs://b", credentials=str(servers.secret(tmp_path, others | {"GOOGLE_SERVICE_ACCOUNT_KEY": "{\n}"}))
    )
    assert list(access.settings()) == ["GOOGLE_SERVICE_ACCOUNT_KEY"]
    assert access.unknown_settings() == ["GOOGLE_APPLICATION_CREDENTIALS"]


SECRET, CLOSED = "sEkReT7f3a9c", "127.0.0.1:9"
KEY_FILE = json.dumps({"private_key": f"-----BEGIN PRIVATE KEY-----\n{SECRET}", "disable_oauth": SECRET})


@pytest.mark.parametrize(
    ("scheme", "setting", "value", "cause"),
    [
        ("gs", "GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(KEY_FILE), "Unable to decode service account file"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT_KEY", KEY_FILE, "Unable to decode service account file"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT", KEY_FILE, "file from $GOOGLE_SERVICE_ACCOUNT"),
        ("s3", "AWS_ENDPOINT_URL", f"http://user:{SECRET}@{CLOSED}", f"http://{CLOSED} refused"),
        ("s3", "AWS_ENDPOINT_URL", f"http://user:@{SECRET}@{CLOSED}", f"http://{CLOSED} refused"),
        ("s3", "AWS_SERVER_SIDE_ENCRYPTION", SECRET, "encryption type: $AWS_SERVER_SIDE_ENCRYPTION"),
        ("s3", "AWS_TIMEOUT", f'"{SECRET}"\\', "failed to parse"),
    ],
)
def test_an_error_names_its_cause_and_quotes_no_value(tmp_path, capfd, scheme, setting, value, cause):
    files = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_ENDPOINT_URL": f"http://{CLOSED}"}
    secret = servers.secret(tmp_path / "secret", files | {setting: value})
    address = f"{scheme}://bucket?credentials={secret}" + (f"&endpoint=http://{CLOSED}" if scheme == "gs" else "")
    with pytest.raises(CacheError, match=re.escape(cause)) as raised:
        open_store(address).without_retries().blobs("keys")
    assert SECRET not in "".join([*traceback.format_exception(raised.value), *capfd.readouterr()])
