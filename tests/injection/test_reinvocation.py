"""What a later webhook does to an injected pod, and what we then make of it."""

import pytest

from compilecache.injection.containers import config_of
from tests.injection.admission import admit, annotated

DEFAULT_USER = {"runAsNonRoot": True, "runAsUser": 1000, "runAsGroup": 3000}


def injected(**cache):
    model = {"name": "model", "image": "m", "command": ["python"]}
    return admit(annotated({"spec": {"containers": [model]}}), {"cache": cache}).pod


def agents(pod):
    return [agent["securityContext"] for agent in pod["spec"]["initContainers"]]


def header_mounts(pod):
    paths = (mount["mountPath"] for mount in pod["spec"]["containers"][0]["volumeMounts"])
    return [path for path in paths if "torchinductor" in path]


@pytest.mark.parametrize("holder", ["pod", "model"])
def test_the_agent_is_no_longer_root_once_the_model_has_a_uid(holder):
    pod = injected()
    (pod["spec"] if holder == "pod" else pod["spec"]["containers"][0])["securityContext"] = DEFAULT_USER
    pod["spec"]["initContainers"][0]["securityContext"]["procMount"] = "Default"  # Not ours to undo.
    pod = admit(pod, {}).pod
    for context in agents(pod):
        assert context.get("runAsUser") == (None if holder == "pod" else 1000)
        assert (context["runAsNonRoot"], context["capabilities"]) == (True, {"drop": ["ALL"]})
    assert (config_of(pod).any_uid, agents(pod)[0]["procMount"]) == (False, "Default")
    assert header_mounts(pod) == ["/tmp/torchinductor_uid_1000"]


def test_a_uid_that_the_compilecache_names_stays():
    pod = injected(agent={"securityContext": {"runAsUser": 7}})
    pod["spec"]["securityContext"] = DEFAULT_USER
    pod = admit(pod, {}).pod
    assert ([context["runAsUser"] for context in agents(pod)], config_of(pod).any_uid) == ([7, 7], True)


def test_a_size_limit_on_our_volume_lowers_the_cap_and_takes_the_header_out_of_it():
    pod = injected()
    assert header_mounts(pod) == ["/tmp/torchinductor_root"]
    pod["spec"]["volumes"][0]["emptyDir"]["sizeLimit"] = "100Mi"
    admission = admit(pod, {})
    assert (config_of(admission.pod).size_cap, header_mounts(admission.pod)) == (25 << 20, [])
    assert "limits the compile cache to 100Mi" in admission.warnings[0]


def test_an_added_container_brings_its_disk_limit_and_its_share_of_tmp():
    pod, logs = injected(), {"name": "logs", "mountPath": "/tmp"}
    pod["spec"]["containers"][0]["volumeMounts"].append(logs)
    shipper = {"name": "shipper", "resources": {"limits": {"ephemeral-storage": "1Gi"}}, "volumeMounts": [logs]}
    pod["spec"]["containers"].append(shipper)
    pod = admit(pod, {}).pod
    assert (config_of(pod).size_cap, header_mounts(pod)) == (256 << 20, [])


def test_a_read_only_claim_is_closed_again_once_the_pod_has_an_fs_group():
    volume = {"name": "weights", "persistentVolumeClaim": {"claimName": "shared", "readOnly": True}}
    pod = admit(annotated({"spec": {"containers": [{"name": "model"}], "volumes": [volume]}}), {}).pod
    assert volume not in pod["spec"]["volumes"]
    pod["spec"]["securityContext"] = {"fsGroup": 2000}
    admission = admit(pod, {})
    assert (volume in admission.pod["spec"]["volumes"], config_of(admission.pod).read_only) == (True, True)
    assert "nothing is saved" in admission.warnings[0]
