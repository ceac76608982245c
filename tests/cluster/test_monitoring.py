"""The chart's alerts and dashboard, against a real Prometheus that scrapes the real operator."""

import json
import re
import subprocess
import sys
from urllib.parse import urlencode

import pytest
import yaml

from hack.testbed import manifests
from hack.testbed.cluster import CHART, SYSTEM, eventually, run
from hack.testbed.space import PROBE

ADDRESS = "127.0.0.1:9090"  # In the cluster's own network namespace.
FETCH = "import sys, urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())"


@pytest.fixture
def prometheus(cluster, local_only, tmp_path):
    targets = [f"{pod['status']['podIP']}:8080" for pod in cluster.items("pods", SYSTEM)]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "files/*alerts.yaml")],
        "scrape_configs": [{"job_name": "compilecache", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    flags = (
        f"--config.file={tmp_path}/config.yaml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={ADDRESS}",
    )

    def query(expression):
        url = f"http://{ADDRESS}/api/v1/query?{urlencode({'query': expression})}"
        return json.loads(run(*cluster.prefix, sys.executable, "-c", FETCH, url).stdout)["data"]["result"]

    command = [*cluster.prefix, "sh", "-c", 'prometheus "$@" 2>/dev/null & read -r _; kill $!', "-", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        eventually(lambda: len(query("up == 1")) == 2, 30)
        yield query


@pytest.mark.disruptive
def test_every_query_finds_data_and_loads_are_counted_once(space, prometheus):
    def value(expression):
        return float(found(expression)[0]["value"][1])

    def found(expression):
        """One scrape that times out hides its target's series until the next."""
        return eventually(lambda: series_of(expression), 20)

    def series_of(expression):
        series = prometheus(expression)
        assert series, f"nothing for {expression}"
        return series

    def raised():
        alerts = prometheus(f'ALERTS{{{own}}} or ALERTS{{namespace=""}}')
        return {alert["metric"]["alertname"] for alert in alerts} - {"CompileCacheWebhookSlow"}

    space.with_cache()
    space.apply(manifests.compile_cache("broken", storage={"claimName": "missing"}))
    space.await_event("Saved", space.start("cold", space.stand_in(PROBE))[0])
    space.await_event("StartedWarm", space.start("warm", space.stand_in(PROBE))[0])

    own = f'namespace="{space.name}"'
    eventually(lambda: value(f'sum(compilecache_loads_total{{{own}, result="loaded"}})') == 1)
    assert value(f"sum(compilecache_loads_total{{{own}}})") == 2
    assert value(f'sum(compilecache_transferred_bytes_total{{{own}, operation="save"}})') == 1000

    panels = yaml.safe_load((CHART / "files/dashboard.yaml").read_text())["panels"]
    for expression in (target["expr"] for panel in panels for target in panel["targets"]):
        filled = expression.replace("$namespace", space.name).replace("$cache", ".*").replace("$__range", "1h")
        assert found(filled)

    store_is_absent = "CompileCacheStoreDown"  # The chart adds this rule only with the store.
    eventually(lambda: raised() == {"CompileCacheNotReady", "CompileCacheDegraded", store_is_absent}, 20)
    # The alerts that stay silent must be silent about series that exist.
    for metric in set(re.findall(r"compilecache_\w+", (CHART / "files/alerts.yaml").read_text())):
        assert found(metric)
