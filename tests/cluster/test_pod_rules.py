"""An injected pod obeys whatever rules the bare one did."""

import pytest

from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.space import PROGRAMS, is_injected, is_ready, load_result, new_space

LOCKED_DOWN = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def cold_then_warm(space, spec):
    cold, said = space.start("cold", spec)
    assert said == ["built a"]
    space.await_event("Saved", cold)
    warm, said = space.start("warm", spec)
    assert said == ["hit a"]
    # The restored folders must take new files, too.
    space.kubectl("exec", "warm", "--", "sh", "-c", "echo x > $TORCHINDUCTOR_CACHE_DIR/ab/b && mktemp")
    return warm


def test_restricted_pod_security_with_an_arbitrary_uid_and_private_files(cluster):
    with new_space(cluster, **{"pod-security.kubernetes.io/enforce": "restricted"}) as space:
        space.with_cache()
        cold_then_warm(space, space.stand_in({"securityContext": LOCKED_DOWN | {"runAsUser": 1000680000}}, UMASK="077"))


def test_baseline_pod_security_with_a_uid_only_in_the_image_and_private_files(cluster):
    with new_space(cluster, **{"pod-security.kubernetes.io/enforce": "baseline"}) as space:
        space.with_cache()
        cold_then_warm(space, space.stand_in(UMASK="077"))


def test_a_root_pod_on_a_fresh_root_owned_volume(space):
    space.with_cache(space.claim(permissions=0o755))
    cold_then_warm(space, space.stand_in(pod={"securityContext": {"runAsUser": 0}, "hostNetwork": True}))


def test_a_guaranteed_pod_under_a_quota_and_a_limit_range(space):
    amounts = {"min": {"cpu": "300m", "memory": "32Mi"}, "max": {"cpu": "400m", "memory": "128Mi"}}
    hard = dict.fromkeys(("requests.cpu", "limits.cpu"), "4") | dict.fromkeys(
        ("requests.memory", "limits.memory"), "1Gi"
    )
    space.apply(
        manifests.core("LimitRange", "range", {"limits": [{"type": "Container"} | amounts]}),
        manifests.core("ResourceQuota", "quota", {"hard": hard}),
    )
    eventually(lambda: space.cluster.get("resourcequotas", space.name, "quota")["status"]["used"])
    space.with_cache()
    resources = {"limits": {"cpu": "300m", "memory": "32Mi"}}
    warm = cold_then_warm(space, space.stand_in({"resources": resources}, BYTES=10_000_000))
    assert warm["status"]["qosClass"] == "Guaranteed"
    assert space.kubectl("logs", "warm").stdout.splitlines() == ["hit a", "serving"]


def test_a_pod_that_fills_its_quota_alone_starts_uncached(space):
    space.apply(manifests.core("ResourceQuota", "quota", {"hard": {"limits.cpu": "1"}}))
    eventually(lambda: space.cluster.get("resourcequotas", space.name, "quota")["status"]["used"])
    space.with_cache()
    space.await_condition("Ready", "True")
    assert not is_injected(space.start("model", space.stand_in({"resources": {"limits": {"cpu": "1"}}}))[0])
    space.await_condition("Degraded", "True", "QuotaExceeded")


def test_a_pod_that_mounts_the_claim_itself_starts(space):
    space.with_cache()
    mount = {"volumeMounts": [{"name": "compile-cache", "mountPath": "/models", "readOnly": True}]}
    volumes = {"volumes": [{"name": "compile-cache", "persistentVolumeClaim": {"claimName": "cache"}}]}
    cold_then_warm(space, space.stand_in(mount, volumes))


def start_neighbour(space, *pods):
    """Returns what a client needs to reach programs/neighbour.py."""
    arguments = [(PROGRAMS / "neighbour.py").read_text(), f"neighbour.{space.name}.svc", space.name, *pods]
    container = {"image": space.cluster.operator_image, "command": ["python", "-c", *arguments]}
    ports = [{"port": 443, "targetPort": 8443}]
    space.apply(manifests.core("Service", "neighbour", {"selector": {"app": "neighbour"}, "ports": ports}))
    _, [authority] = space.start("neighbour", space.stand_in(container), cache=None)
    return {"service": {"namespace": space.name, "name": "neighbour"}, "caBundle": authority}


@pytest.mark.disruptive
@pytest.mark.usefixtures("local_only")
def test_an_autoscaler_can_still_compute_utilization(space):
    space.with_cache()
    space.apply(manifests.workload("Deployment", "model", space.stand_in({"resources": {"requests": {"cpu": "90m"}}})))
    pod, _ = space.serving("model")
    assert is_injected(pod)
    api = {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
    api |= start_neighbour(space, pod["metadata"]["name"])
    space.cluster.create("apiservices", "", {"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": api})
    try:
        space.kubectl("wait", "--for=condition=Available", "apiservice/v1beta1.metrics.k8s.io")
        space.kubectl("autoscale", "deployment", "model", "--max=2", "--cpu=80%")
        status = lambda: space.cluster.get("horizontalpodautoscalers", space.name, "model")["status"]  # noqa: E731
        eventually(lambda: (status()["currentMetrics"] or [{}])[0]["resource"]["current"]["averageUtilization"] == 20)
    finally:
        space.cluster.delete("apiservices", name="v1beta1.metrics.k8s.io")


def test_an_old_webhook_that_drops_the_sidecars_restart_policy_blocks_nothing(space):
    cluster, name = space.cluster, f"zz-{space.name}"
    space.with_cache()
    webhook = {
        "name": "old.example.com",
        "clientConfig": start_neighbour(space),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    def sidecar_is(native):
        probe = cluster.create("pods", space.name, manifests.pod("probe", space.stand_in()), "?dryRun=All")
        sidecar = probe["spec"]["initContainers"][1]
        return "lifecycle" not in sidecar and ("restartPolicy" in sidecar) == native

    cluster.create("mutatingwebhookconfigurations", "", {"metadata": {"name": name}, "webhooks": [webhook]})
    try:
        eventually(lambda: sidecar_is(native=True))
        mended, _ = space.start("mended", space.stand_in())
        space.await_event("Saved", mended)
        assert space.pods("mended")[0]["status"]["initContainerStatuses"][1]["restartCount"] == 0

        last_word = {"webhooks": [webhook | {"reinvocationPolicy": "IfNeeded"}]}
        cluster.patch("mutatingwebhookconfigurations", "", name, last_word)
        eventually(lambda: sidecar_is(native=False))
        plain, _ = space.start("plain", space.stand_in())
        assert load_result(plain)["status"] == "loaded"
        eventually(lambda: is_ready(space.pods("plain")[0]))
        space.await_condition("Degraded", "True", "SidecarDropped")
    finally:
        cluster.delete("mutatingwebhookconfigurations", name=name)
