"""What the chart renders. These need the cluster only for its helm."""

import json

import pytest
import yaml

from hack.testbed.cluster import CHART, CommandError

ALL_KEYS = {
    "imagePullSecrets": ["pull"],
    "tls": {"source": "certManager"},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "1"}},
    "tolerations": [{"operator": "Exists"}],
    "nodeSelector": {"pool": "system"},
    "priorityClassName": "high",
}


def render(cluster, **values):
    settings = (f"--set-json={name}={json.dumps(value)}" for name, value in values.items())
    return cluster.helm("template", "compilecache", CHART, *settings).stdout


def test_two_renders_are_identical(cluster):
    assert render(cluster) == render(cluster)


def test_every_option_reaches_its_object(cluster):
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(render(cluster, **ALL_KEYS)) if o}
    pod = objects["Deployment", "compilecache"]["spec"]["template"]["spec"]
    assert pod["imagePullSecrets"] == [{"name": "pull"}]
    assert all(pod[name] == ALL_KEYS[name] for name in ("tolerations", "nodeSelector", "priorityClassName"))

    config, certificate = json.loads(pod["containers"][0]["env"][0]["value"]), objects["Certificate", "compilecache"]
    assert (config["secret"], config["ownCertificates"]) == (certificate["spec"]["secretName"], False)
    assert certificate["spec"]["dnsNames"] == [f"{config['service']}.{config['namespace']}.svc"]
    assert ("Issuer", certificate["spec"]["issuerRef"]["name"]) in objects

    for kind in ("ServiceMonitor", "PrometheusRule", "ConfigMap"):
        assert objects[kind, "compilecache"]["metadata"]["labels"]["release"] == "1"
    dashboard = json.loads(objects["ConfigMap", "compilecache"]["data"]["compilecache.json"])
    assert dashboard == yaml.safe_load((CHART / "files/dashboard.yaml").read_text())


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicaCount": 2}, "replicaCount"),
        ({"tls": {"source": "secret"}}, "set tls.secretName"),
        ({"defaults": {"liveSharing": True}}, "defaults needs a store"),
    ],
)
def test_wrong_values_are_refused(cluster, values, cause):
    with pytest.raises(CommandError, match=f"(?s)Error.*{cause}"):
        render(cluster, **values)


def test_the_store_and_the_right_to_make_compile_caches_come_only_when_asked_for(cluster):
    def makes_caches(**values):
        return "resources: [compilecaches], verbs: [create]" in render(cluster, **values)

    assert ("compilecache-store" in render(cluster), makes_caches()) == (False, False)
    assert makes_caches(store={"enabled": True})
    assert makes_caches(defaults={"storage": {"bucket": {"url": "s3://caches"}}})


def test_the_stores_options_reach_their_objects(cluster):
    store = {"enabled": True, "persistence": {"existingClaim": "own"}, "nodeSelector": {"pool": "disks"}}
    rendered = yaml.safe_load_all(render(cluster, store=store, namespaces=["a"], **ALL_KEYS))
    objects = {(o["kind"], o["metadata"]["name"]): o for o in rendered if o}
    template = objects["Deployment", "compilecache-store"]["spec"]["template"]
    assert template["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": "own"}
    assert template["spec"]["nodeSelector"] == store["nodeSelector"]
    assert not objects.keys() & {
        ("PersistentVolumeClaim", "compilecache-store"),
        ("ClusterRole", "compilecache-store-caches"),
    }
    assert not objects["Service", "compilecache"]["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    scraped = objects["ServiceMonitor", "compilecache"]["spec"]["selector"]["matchLabels"]
    assert scraped.items() <= objects["Service", "compilecache-store"]["metadata"]["labels"].items()

    rules = objects["PrometheusRule", "compilecache"]["spec"]
    assert [group["name"] for group in rules["groups"]] == ["compilecache", "compilecache-store"]


def longest_wait(cluster, names="pods", **webhook):
    """For one pod, when no call is answered and a later webhook has us called again."""
    [found] = (o for o in yaml.safe_load_all(render(cluster, webhook=webhook)) if o and "webhooks" in o)
    pods = [each for each in found["webhooks"] if each["name"].startswith(names)]
    return sum(each["timeoutSeconds"] * (1 + (each.get("reinvocationPolicy") == "IfNeeded")) for each in pods)


def test_an_operator_that_never_answers_holds_a_pod_for_less_than_8_seconds_and_never_fails_it(cluster):
    assert longest_wait(cluster) < 8
    assert max(longest_wait(cluster, attempts=10, timeoutSeconds=seconds) for seconds in (5, 6, 9, 10, 15)) <= 20
    # With the namespace's webhooks and the warnings, still less than the API server's 34 seconds.
    assert longest_wait(cluster, ("pods", "namespace-all", "warnings"), attempts=10, timeoutSeconds=10) < 30


def test_aks_is_told_to_leave_the_namespace_selectors_alone(cluster):
    [found] = (o for o in yaml.safe_load_all(render(cluster)) if o and "webhooks" in o)
    assert found["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}
