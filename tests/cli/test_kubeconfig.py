"""A command reaches the cluster as kubectl would, with no kubectl on the PATH."""

import base64
import json
import os
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from tests.helpers import cli, loopback_tls, serving

NO_CACHES = "this namespace has no CompileCache llama"


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path.partition("?")[0], self.headers))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"metadata": {}, "items": []}')

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path):
    with serving(Api, loopback_tls(tmp_path)[1]) as server:
        server.asked = []
        yield server


@pytest.fixture
def doctor(tmp_path, api):
    def run(*flags, user=(), cluster=(), later=None, **variables):
        """Returns the message of its first check. `later` is the text of a second kubeconfig."""
        own = {"server": f"https://127.0.0.1:{api.server_port}", "certificate-authority": "ca.crt"}
        contexts = [{"name": name, "context": {"cluster": "c", "user": "u", "namespace": name}} for name in "ab"]
        config = {
            "current-context": "a",
            "contexts": contexts,
            "clusters": [{"name": "c", "cluster": own | dict(cluster)}],
            "users": [{"name": "u", "user": dict(user) or {"token": "mine"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        (tmp_path / "tmp").mkdir(exist_ok=True)
        kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        if later is not None:
            (tmp_path / "later").write_text(later)
        variables |= {
            "KUBECONFIG": f"{tmp_path}/config:{tmp_path}/later",
            "TMPDIR": str(tmp_path / "tmp"),
            "PATH": "/nowhere",
        }
        return json.loads(cli("doctor", "llama", "--json", *flags, env=kept | variables).stdout)["checks"][0]["message"]

    return run


@pytest.mark.parametrize(("flags", "namespace"), [([], "a"), (["--context", "b"], "b"), (["-n", "c"], "c")])
def test_the_namespace_is_the_contexts_unless_it_is_given(doctor, api, flags, namespace):
    assert doctor(*flags) == NO_CACHES
    [(path, headers)] = api.asked
    assert (path.split("/")[-2], headers["Authorization"]) == (namespace, "Bearer mine")


@pytest.mark.parametrize("later", ["current-context: b", "current-context: ''", ""])
def test_the_first_file_that_names_a_context_decides(doctor, api, later):
    assert (doctor(later=later), api.asked[0][0].split("/")[-2]) == (NO_CACHES, "a")


def test_nothing_is_asked_if_a_plugin_fails(doctor, api):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/false"}
    assert ("its plugin gave no credentials" in doctor(user={"exec": plugin}), api.asked) == (True, [])


def test_a_plugin_gives_the_token(doctor, api):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "fresh"}})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({answer!r})"]}
    assert doctor(user={"exec": plugin}) == NO_CACHES
    assert api.asked[0][1]["Authorization"] == "Bearer fresh"


def test_a_user_who_acts_as_another_gets_only_that_ones_rights(doctor, api):
    assert doctor(user={"token": "mine", "as": "reader", "as-groups": ["readers"]}) == NO_CACHES
    headers = api.asked.pop()[1]
    assert (headers["Impersonate-User"], headers["Impersonate-Group"]) == ("reader", "readers")
    assert "only one group" in doctor(user={"token": "mine", "as": "reader", "as-groups": ["a", "b"]})
    assert api.asked == []


def test_no_copy_of_a_private_key_is_left(doctor, tmp_path):
    def inline(name):
        return base64.b64encode((tmp_path / name).read_bytes()).decode()

    user = {"client-certificate-data": inline("tls.crt"), "client-key-data": inline("tls.key")}
    assert doctor(user=user, cluster={"certificate-authority-data": inline("ca.crt")}) == NO_CACHES
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_proxy_is_used_unless_no_proxy_covers_the_server(doctor):
    with serving(Api) as proxy:
        proxy.asked, address = [], f"http://127.0.0.1:{proxy.server_port}"
        far = {"server": "http://127.0.0.2:9"}
        assert doctor(cluster=far, http_proxy=address) == NO_CACHES
        assert doctor(cluster=far | {"proxy-url": address}) == NO_CACHES
        assert "127.0.0.2:9" in doctor(cluster=far, http_proxy=address, no_proxy="127.0.0.0/8")
        assert len(proxy.asked) == 2
    assert "a SOCKS proxy is not supported" in doctor(cluster={"proxy-url": "socks5://127.0.0.1:9"})


def test_a_context_that_is_not_there_is_named(doctor):
    assert "staging" in doctor("--context", "staging")
