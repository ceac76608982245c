"""`compilecache doctor` passes where the cache works, names what is wrong elsewhere, and leaves nothing behind."""

import json

import pytest

from hack.testbed.admission import policy
from hack.testbed.cluster import eventually
from hack.testbed.doctor import doctor, failures
from hack.testbed.space import new_space
from hack.testbed.store import with_built_in_store


def test_a_sound_cluster_passes_and_is_left_as_it_was(cluster):
    with new_space(cluster, **{"pod-security.kubernetes.io/enforce": "restricted"}) as space:
        space.with_cache()
        space.await_condition("StorageReady", "True")
        checks, status = doctor(space), space.status()
        assert [(check["name"], check["status"]) for check in checks] == [
            (name, "passed")
            for name in ("cache", "webhook", "policies", "agent", "store: write", "store: read", "reports", "clean-up")
        ]
        writer, reader = (check["message"].split()[3] for check in checks[4:6])
        assert writer != reader
        assert (cluster.items("pods", space.name), status["pods"]["notInjected"], space.events()) == ([], 0, [])
        assert not cluster.volumes or list((cluster.volumes / f"{space.name}-cache").iterdir()) == []


def test_without_a_compilecache_it_checks_the_webhook_and_says_what_it_could_not(space):
    checks = doctor(space)
    assert [check["name"] for check in checks if check["status"] != "skipped"] == ["webhook"]
    assert "apply one" in checks[-1]["message"]
    assert list(failures(space, "absent")) == ["cache"]


@pytest.mark.disruptive
def test_straight_after_the_install_it_tries_the_store_with_a_compilecache_of_its_own(cluster):
    with with_built_in_store(cluster), new_space(cluster) as space:
        checks = doctor(space)
        assert {check["status"] for check in checks} == {"passed"}
        assert "store: read" in [check["name"] for check in checks]
        assert space.kubectl("get", "cc,jobs,pods", "-o", "name").stdout == ""


def test_a_policy_and_an_agent_that_cannot_run_are_named(space):
    space.with_cache(agent={"env": [{"name": "PATH", "value": "/nowhere"}]})
    space.await_condition("Ready", "True")
    with policy(space, "c.?securityContext.?runAsUser.orValue(1) != 0") as name:
        found = failures(space, "cache")
    assert (list(found), name in found["policies"], "PLATFORMS" in found["agent"]) == (
        ["policies", "agent"],
        True,
        True,
    )
    assert (space.cluster.items("pods", space.name), space.condition("Ready")["status"]) == ([], "True")


@pytest.mark.usefixtures("local_only")
def test_a_volume_that_each_node_has_for_itself_is_named_to_a_user_who_may_only_edit_the_namespace(space, tmp_path):
    space.with_cache(space.claim(folder="/var/lib"), storage={"claimName": "cache", "subPath": space.name})
    space.kubectl("create", "rolebinding", "user", "--clusterrole=edit", "--user=user")
    settings = json.loads(space.kubectl("config", "view", "--raw", "--output=json").stdout)
    settings["users"][0]["user"]["as"] = "user"
    (tmp_path / "config").write_text(json.dumps(settings))
    eventually(lambda: space.kubectl("auth", "can-i", "list", "cc", "--as=user"))
    space.await_condition("Ready", "True")
    found = failures(space, env=[f"KUBECONFIG={tmp_path / 'config'}"])
    assert (list(found), "StoreNotShared" in found["store: read"]) == (["store: read"], True)


@pytest.mark.usefixtures("local_only")
def test_a_claim_for_one_node_is_left_for_a_model_to_bind(space):
    late = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    space.cluster.create("storageclasses", "", {"metadata": {"name": f"{space.name}-cache"}} | late)
    space.with_cache(space.claim(mode="ReadWriteOnce"), storage={"claimName": "cache", "singleNode": True})
    space.await_condition("StorageReady", "True", "WaitForFirstConsumer")
    assert [check["name"] for check in doctor(space) if check["status"] != "passed"] == ["store"]
    assert space.cluster.get("persistentvolumeclaims", space.name, "cache")["status"]["phase"] == "Pending"
