"""`--cache` and cc:// reach a CompileCache's store with no pod to write by hand."""

from hack.testbed import manifests
from hack.testbed.cluster import eventually
from hack.testbed.commands import result, said
from hack.testbed.space import PROBE, load_result, new_space


def workloads(space):
    return sorted(name for key in space.status().get("keys", ()) for name in key["workloads"])


def test_a_claim_is_listed_promoted_to_one_that_only_reads_and_purged_while_it_is_switched_off(space, cluster):
    space.with_cache()
    specs = {
        name: space.stand_in(PROBE, KERNELS=name, API_KEY="hunter2", BYTES=9_000_000) for name in ("llama", "qwen")
    }
    space.apply(*(manifests.workload("Deployment", name, spec) for name, spec in specs.items()))
    keys = {name: load_result(space.serving(name)[0])["key"] for name in specs}
    eventually(
        lambda: workloads(space) == ["llama", "qwen"] and all("coldSeconds" in key for key in space.status()["keys"])
    )

    _, row, _ = said(space, "ls", "--cache", "cache", "--workload", "llama").stdout.splitlines()
    assert (row.split()[:2], row.split()[-1]) == ([keys["llama"], "llama"], cluster.model_image[:-52])
    space.kubectl("delete", "deployments", "--all", "--cascade=foreground")

    with new_space(cluster) as production:
        production.with_cache(mode="ReadOnly")
        production.await_condition("Ready", "True")
        synced = result(
            space, "sync", f"cc://{space.name}/cache", f"cc://{production.name}/cache", "--workload", "llama"
        )
        assert (synced["status"], synced["files"], synced["stderr"]) == ("synced", 1, "")
        eventually(lambda: workloads(production) == ["llama"], 15)
        assert production.start("first", specs["llama"])[1] == ["hit llama"]

    cluster.patch("compilecaches", space.name, "cache", {"spec": {"mode": "Disabled"}})
    purged = result(space, "purge", "--cache", "cache", "--workload", "llama")
    assert ([key["key"] for key in purged["keys"]], "hunter2" in str(purged) + str(space.status())) == (
        [keys["llama"]],
        False,
    )
    eventually(lambda: (workloads(space), space.status()["store"]["keys"]) == (["qwen"], 1), 15)
    assert (space.kubectl("get", "jobs,pods", "-o", "name").stdout, space.status()["pods"]["notInjected"]) == ("", 0)


def test_a_compilecache_that_does_not_exist_is_named(space):
    answer = result(space, "ls", "--cache", "absent")
    assert (answer["exit"], answer["message"]) == (1, f"there is no CompileCache 'absent' in {space.name}")
