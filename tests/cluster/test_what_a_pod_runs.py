"""A pod gets only what its own code compiled, however that code was shipped."""

import shutil
import sys

import pytest

from compilecache.api import names
from hack.testbed import local, manifests
from hack.testbed.cluster import eventually, run
from hack.testbed.commands import said, warm
from hack.testbed.manifests import config_map
from hack.testbed.space import PROBE, PROGRAMS

pytestmark = pytest.mark.usefixtures("local_only")

# It holds under any image.
BUILD_A_KERNEL = """
mkdir -p $TRITON_CACHE_DIR/KERNEL && cd $TRITON_CACHE_DIR/KERNEL
echo {} > triton_poi_fused_0.json
echo '{"child_paths": {}}' > __grp__triton_poi_fused_0.json
"""
# Its graph holds all that it was built from.
# It writes nothing to stderr, whose lines the kubelet puts anywhere among those of stdout.
HASTY_MODEL = """
trap exit TERM
graph=$TORCHINDUCTOR_CACHE_DIR/aotautograd/forward
if [ -e $graph/entry ]; then echo hit; else
  mkdir -p $graph && echo $A $B $(cat /version /*/model.py 2>/dev/null) > $graph/entry && echo built
fi
cat $graph/entry
touch /dev/shm/serving
echo serving
sleep infinity & wait
"""
# It waits for the sidecar, as a real model does by importing. The lock is held until the last file has arrived.
MODEL = f"""
state=/var/cache/compilecache/.compilecache
until [ -d $state ] && [ ! -d $state/waiting ]; do sleep 0.1; done
flock $state true
{HASTY_MODEL}"""


def build(space, folder, recipe, nodes=("node1", "node2")):
    """Builds an image anew under this test's one tag, and gives it to these nodes."""
    (folder / "Containerfile").write_text(f"FROM localhost/{local.BASE_IMAGE}\n{recipe}")
    run(local.SCRIPT, "build", tag := f"{space.name}:main", folder)
    for node in nodes:
        space.cluster.load(tag, node)
    return f"localhost/{tag}"


@pytest.mark.compiles
def test_real_gradients_and_kernels_follow_a_moved_tag_on_each_node_and_an_edited_config_map(space, tmp_path):
    def release(gain, nodes):
        (tmp_path / "formula.py").write_text(f"GAIN = {gain}")
        return build(space, tmp_path, "COPY formula.py trainer.py /app/", nodes)

    def train(node, cache=manifests.NAME):
        spec = space.torch(nodeName=node, restartPolicy="Never")
        [model] = spec["containers"]
        model |= {"image": image, "command": [sys.executable, "/app/trainer.py"]}
        model |= {"env": [{"name": "TORCHINDUCTOR_VEC_ISA_OK", "value": "0"}]}
        model |= {"envFrom": [{"configMapRef": {"name": "settings"}}]}
        space.apply(manifests.pod("job", spec, cache))
        result = space.printed_json(space.ended("job"))
        space.kubectl("delete", "pod", "job")
        assert result["gradient"] == result["constant"]
        return result["gradient"], result["hits"]

    shutil.copy(PROGRAMS / "trainer.py", tmp_path)
    space.apply(config_map("settings", {"GAIN": "1"}))
    space.with_cache()
    image = release(2.0, ["node1", "node2"])
    assert train("node1") == (2, 0)
    release(7.0, ["node2"])
    assert [train(node) for node in ("node2", "node1", "node2")] == [(7, 0), (2, 2), (7, 2)]
    space.apply(config_map("settings", {"GAIN": "3"}))
    assert train("node2") == (21, 0)
    assert space.condition("Degraded")["status"] == "False"


def test_each_way_to_ship_misses_once_and_harmless_changes_and_a_rollback_stay_warm(space):
    def start(variables="variables", fetched="1"):
        spec = space.stand_in(pod={"terminationGracePeriodSeconds": 60})
        [model] = spec["containers"]
        model["command"][2] = MODEL
        model["envFrom"] = [{"configMapRef": {"name": variables}}, {"secretRef": {"name": "passwords"}}]
        model["env"] = [{"name": "B", "valueFrom": {"configMapKeyRef": {"name": "files", "key": "b"}}}]
        sources = {
            "claim": {"persistentVolumeClaim": {"claimName": "code"}},
            "config": {"configMap": {"name": "files", "items": [{"key": "model", "path": "model.py"}]}},
            "host": {"hostPath": {"path": str(host)}},
            "init": {"emptyDir": {}},
        }
        spec["volumes"] = [{"name": name} | source for name, source in sources.items()]
        model["volumeMounts"] = [{"name": name, "mountPath": f"/{name}"} for name in sources]
        clone = {
            "name": "clone",
            "envFrom": [{"configMapRef": {"name": "upstream"}}],
            "image": model["image"],
            "command": ["sh", "-c", "cat /host/upstream > /init/model.py"],
        }
        spec["initContainers"] = [clone | {"volumeMounts": model["volumeMounts"][2:]}]
        (host / "upstream").write_text(f"{fetched}\n")
        _, lines = space.start("model", spec)
        space.kubectl("delete", "pod", "model")
        return " ".join(lines[-2:])

    def edit(path, text):
        """With the size and the time that it had."""
        path.write_text(f"{text}\n")
        run("touch", "-d", "@1", path)

    host, claim = (space.cluster.volumes / f"{space.name}-{name}" for name in ("host", "code"))
    host.mkdir()
    space.apply(space.claim("code"), manifests.secret("passwords", {"PASSWORD": "1"}))
    space.apply(config_map("variables", {"A": "1"}), config_map("files", {"b": "1", "model": "1\n"}))
    space.apply(config_map("upstream", {"BRANCH": "main", "NOTE": "é\r\n", "NONE": ""}) | {"binaryData": {"b": "/wA="}})
    space.with_cache()
    edit(host / "model.py", 1)
    edit(claim / "model.py", 1)
    assert start() == "built 1 1 1 1 1 1"

    space.apply(manifests.secret("passwords", {"PASSWORD": "2"}), config_map("new", {"A": "1", "VLLM_PORT": "2"}))
    (claim / "checkpoint-5.pt").write_text("weights")
    assert start("new") == "hit 1 1 1 1 1 1"

    space.apply(config_map("variables", {"A": "2"}))
    assert start() == "built 2 1 1 1 1 1"
    space.apply(config_map("files", {"b": "2", "model": "2\n"}))
    edit(claim / "model.py", 2)
    edit(host / "model.py", 2)
    assert start(fetched="2") == "built 2 2 2 2 2 2"
    differs = eventually(lambda: space.events("Miss")[2]["message"]).partition("differs in: ")[2]
    assert differs.startswith("code:/claim; code:/host; code:/init; config:/config; env:B (")

    space.apply(config_map("files", {"b": "1", "model": "1\n"}))
    edit(claim / "model.py", 1)
    edit(host / "model.py", 1)
    assert start("new") == "hit 1 1 1 1 1 1"


def run_in(space, container, script):
    return space.kubectl("exec", "model", "-c", container, "--", "sh", "-c", script).stdout.strip()


def restart(space):
    count = space.pods("model")[0]["status"]["containerStatuses"][0]["restartCount"]
    space.cluster.crash(space.pods("model")[0])
    eventually(lambda: space.pods("model")[0]["status"]["containerStatuses"][0]["restartCount"] > count, 180)
    return space.serving("model")[1][-2:]


def test_a_model_that_restarts_in_place_follows_its_image_and_its_config_map(space, tmp_path):
    space.apply(config_map("settings", {"A": "a", "model.py": ""}))
    space.with_cache(healing="Off")
    image = build(space, tmp_path, "RUN echo 1 > /version", ["node1"])
    model = {"name": "model", "image": image, "command": ["sh", "-c", MODEL]}
    model |= {"envFrom": [{"configMapRef": {"name": "settings"}}], "volumeMounts": [{"name": "c", "mountPath": "/c"}]}
    spec = {"containers": [model], "nodeName": "node1", "volumes": [{"name": "c", "configMap": {"name": "settings"}}]}
    assert space.start("model", spec)[1][-2:] == ["built", "a 1"]
    build(space, tmp_path, "RUN echo 2 > /version", ["node1"])
    assert restart(space) == ["built", "a 2"]

    space.apply(config_map("settings", {"A": "b", "model.py": ""}))
    space.kubectl("annotate", "pod", "model", "now=sync")  # Or the kubelet takes a minute to write the files.
    eventually(lambda: "config:/c: it changed while the model ran" in said(space, "explain", "model").stdout, 180, 2)
    assert restart(space) == ["built", "b 2"]


def test_a_model_that_restarts_beside_a_frozen_sidecar_gets_no_old_graph_and_later_gets_its_kernels(space, tmp_path):
    space.with_cache(healing="Off", extraCaches=[{"name": "mine", "env": "MINE"}])
    image = build(space, tmp_path, "RUN echo 1 > /version", ["node1"])
    model = {"name": "model", "image": image, "command": ["sh", "-c", HASTY_MODEL]}
    pod, lines = space.start("model", {"containers": [model], "nodeName": "node1"})
    assert lines[-2:] == ["built", "1"]
    run_in(space, "model", BUILD_A_KERNEL)
    space.await_event("Saved", pod)

    build(space, tmp_path, "RUN echo 2 > /version", ["node1"])
    with space.cluster.frozen(pod, names.SIDECAR):
        assert restart(space) == ["built", "2"]
        assert run_in(space, "model", "ls -A $MINE && ls $TORCHINDUCTOR_CACHE_DIR") == "aotautograd"
    assert eventually(lambda: run_in(space, "model", "cat $TRITON_CACHE_DIR/KERNEL/triton*")) == "{}"
    assert run_in(space, names.SIDECAR, f"cat {names.ROOT}/inductor/aotautograd/forward/entry") == "2"


def test_restarts_do_not_pile_up_copies_beside_an_agent_that_is_neither_root_nor_the_models_user(space, tmp_path):
    def copies_of(name):
        return len(run_in(space, names.SIDECAR, f"find {names.ROOTS} -name {name}").split())

    def restart_with(version):
        build(space, tmp_path, f"RUN echo {version} > /version\nUSER 1000", ["node1"])
        assert restart(space) == ["built", version]

    space.with_cache(healing="Off")
    image = build(space, tmp_path, "RUN echo 1 > /version\nUSER 1000", ["node1"])
    model = {"name": "model", "image": image, "command": ["sh", "-c", MODEL], "securityContext": {"runAsNonRoot": True}}
    assert space.start("model", {"containers": [model], "nodeName": "node1"})[1][-2:] == ["built", "1"]
    assert (run_in(space, "model", "id -u"), run_in(space, names.SIDECAR, "id -u")) == ("1000", "65532")
    restart_with("2")
    run_in(space, "model", f"umask 077 && {BUILD_A_KERNEL}")
    for version in ("3", "4"):
        restart_with(version)
        eventually(lambda: copies_of("entry") == 2)  # This attempt's, and the first one's.
        assert copies_of("triton_poi_fused_0.json") == 1
        assert run_in(space, "model", "cat $TRITON_CACHE_DIR/*/triton*") == "{}"


def test_warm_sees_a_moved_tag_and_an_edited_config_map_and_refuses_what_it_cannot_warm(space, tmp_path):
    space.apply(config_map("settings", {"A": "a"}))
    space.with_cache()
    space.await_condition("Ready", "True")
    image = build(space, tmp_path, "RUN echo 1 > /version")
    model = {"name": "model", "image": image, "command": ["sh", "-c", MODEL], **PROBE}
    model |= {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    spec = {"containers": [model], "nodeSelector": {"kubernetes.io/hostname": "node1"}}
    space.apply(deployment := manifests.workload("Deployment", "model", spec))
    space.await_event("Saved", space.serving("model")[0])
    [same] = warm(space, deployment, config_map("settings", {"A": "a", "HF_TOKEN": "new"}))
    assert (same["status"], f"the image behind {image}" in same["message"]) == ("warm", True), same

    [coming] = warm(space, deployment, config_map("settings", {"A": "b"}))
    assert (coming["status"], coming["files"]) == ("warmed", 1)
    assert [each["data"] for each in space.cluster.items("configmaps", space.name) if "A" in each["data"]] == [
        {"A": "a"}
    ]
    space.apply(config_map("settings", {"A": "b"}))
    assert [each["status"] for each in warm(space, deployment)] == ["warm"]

    build(space, tmp_path, "RUN echo 2 > /version", ["node2"])
    [mixed] = warm(space, deployment, flags=["--node-selector=kubernetes.io/hostname=node2"])
    assert (mixed["status"], "node node1 holds another image" in mixed["message"]) == ("failed", True)

    model["command"][2] = "pip install trainer"
    [fetching] = warm(space, manifests.workload("Deployment", "fetching", spec))
    assert (fetching["status"], "installs or clones" in fetching["message"]) == ("refused", True)
