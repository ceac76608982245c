"""Secrets are planted in a real model's variables and arguments, and sought in all that we store, log and report."""

import pytest

from hack.testbed import manifests
from hack.testbed.cluster import SYSTEM
from hack.testbed.commands import said
from hack.testbed.space import PROGRAMS
from tests.helpers import stored_content

SECRET = "sEkReT7f3a9c"
PLANTED = {
    "TRITON_AWS_SECRET_ACCESS_KEY": f"{SECRET}/a+b",
    "DYNAMO_ETCD_PASSWORD": f"it's\n\nimport torch\n{SECRET}",
    "HF_TOKEN": SECRET,
}
# As a program does that has read them, before it runs the model.
WRAPPER = "import sys; sys.argv[1:] = ['16']\n"


@pytest.mark.compiles
@pytest.mark.usefixtures("local_only")
def test_no_secret_leaves_the_pod_and_torch_still_hits(space, cluster):
    def run(name, size):
        spec = space.torch(restartPolicy="Never")
        [model] = spec["containers"]
        model["command"][-1] = WRAPPER + (PROGRAMS / "model.py").read_text()
        model["args"] = ["--password", f"--{SECRET}", f"--token={SECRET}", f"postgres://a:{SECRET}@db", "--size", size]
        model["env"] += [{"name": "TORCHINDUCTOR_VEC_ISA_OK", "value": "0"}, {"name": "MY_TORCH_KEY", "value": SECRET}]
        model["env"].append({"name": "PATIENT", "value": "1"})
        model["envFrom"] = [{"secretRef": {"name": "planted"}}, {"configMapRef": {"name": "planted"}}]
        space.apply(manifests.pod(name, spec))
        pod = space.ended(name)
        ours = (each["state"] for each in pod["status"]["initContainerStatuses"])
        told.extend([*ours, *(space.log(pod, each["name"]) for each in pod["spec"]["initContainers"])])
        told.append([each["env"] for each in pod["spec"]["initContainers"]])
        told.append(said(space, "explain", name).stdout)
        return space.printed_json(pod)

    told = []
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "planted"}}
    space.apply(manifests.secret("planted", PLANTED), config_map | {"data": {"INDUCTOR_DATABASE": SECRET}})
    space.with_cache()
    calls = [run(name, size) for name, size in (("cold", "1"), ("warm", "1"), ("heir", "2"))]
    assert [(call["graph_hits"], call["kernels_built"] + call["headers_built"] > 0) for call in calls] == [
        (0, True),
        (1, False),
        (0, False),
    ]
    assert "arg:--size" in space.await_event("Inherited", space.pods("heir")[0])["message"]

    told += [space.status(), space.events(), said(space, "ls", "--cache", manifests.NAME, "--json").stdout]
    for replica in (each["metadata"]["name"] for each in cluster.replicas()):
        told += [cluster.get("pods", SYSTEM, f"{replica}{page}") for page in ("/log", ":8080/proxy/metrics")]
    stored = stored_content(cluster.volumes / f"{space.name}-{manifests.NAME}" / manifests.NAME)
    assert b"\nimport os\nos.environ['" in stored
    assert (SECRET.encode() in stored, [part for part in told if SECRET in str(part)]) == (False, [])
