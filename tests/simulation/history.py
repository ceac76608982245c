"""Forty edits to a chart, and the first pod of each: with our cache, with `warm` before it, and on a plain folder.

The engine is a stand-in. Like vLLM, it names a graph by its own version and settings. The graph also holds what that
name leaves out: a plugin's code and variable, and the patches in the image. So a stale result shows.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hack.testbed import manifests
from tests.helpers import write
from tests.simulation.kubelet import Model
from tests.simulation.world import PROBE

HARMLESS, MODEL, IMAGE, ROLLBACK = "harmless", "model", "image", "rollback"
IN_KERNELS = ("--model", "--dtype", "--quantization", "--tensor-parallel-size", "VLLM_ATTENTION_BACKEND")
IN_ITS_OWN_KEY = (*IN_KERNELS, "--max-model-len", "--max-num-batched-tokens")
TIMING = {"kernels": (), "imports_for": 4, "ready_after": 6}


class Image(NamedTuple):
    tag: str
    version: str
    patches: int = 0  # To the engine's operators.
    base: int = 0  # The operating system, which no result depends on.


FIRST_IMAGE = Image("v1", "1")


@dataclass(frozen=True)
class Values:
    release: str = "staging"
    image: Image = FIRST_IMAGE
    flags: dict = field(default_factory=lambda: {"--model": "llama-8b", "--port": "8000", "--dtype": "bfloat16"})
    env: dict = field(default_factory=dict)
    settings: dict = field(default_factory=lambda: {"PLUGIN_GAIN": "1"})  # A ConfigMap, for envFrom.
    plugin: str = "scale = 1"  # In a ConfigMap, as a file.
    hashes_names: bool = False  # Of ConfigMaps, as kustomize does.
    container: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)


def merged(part, **more):
    return lambda values: replace(values, **{part: getattr(values, part) | more})


def flag(name, value=None):
    return merged("flags", **{name: value})


def to(**fields):
    return lambda values: replace(values, **fields)


# A number stands for a rollback by that many revisions.
EDITS = [
    (HARMLESS, "another port", flag("--port", "8080")),
    (HARMLESS, "a served name", flag("--served-model-name", "chat")),
    (HARMLESS, "more logging", merged("env", VLLM_LOGGING_LEVEL="DEBUG")),
    (MODEL, "a longer context", flag("--max-model-len", "8192")),
    (HARMLESS, "less of the GPU's memory", flag("--gpu-memory-utilization", "0.85")),
    (HARMLESS, "a memory limit", merged("container", resources={"limits": {"memory": "64Gi"}})),
    (HARMLESS, "NCCL's debug level", merged("env", NCCL_DEBUG="INFO")),
    (MODEL, "a plugin's variable in a ConfigMap", merged("settings", PLUGIN_GAIN="2")),
    (ROLLBACK, "that, undone", 1),
    (HARMLESS, "tracing", merged("env", OTEL_SERVICE_NAME="chat", DD_ENV="staging", DD_VERSION="11")),
    (IMAGE, "a new version of the engine", to(image=Image("v2", "2"))),
    (HARMLESS, "no log of requests", flag("--disable-log-requests")),
    (HARMLESS, "from staging to production", to(release="production")),
    (MODEL, "quantization", flag("--quantization", "fp8")),
    (HARMLESS, "prefix caching", flag("--enable-prefix-caching")),
    (HARMLESS, "a log level in a ConfigMap", merged("settings", LOG_LEVEL="warning")),
    (MODEL, "a plugin's code in a ConfigMap", to(plugin="scale = 2")),
    (HARMLESS, "the chart's version in a label", merged("labels", **{"helm.sh/chart": "vllm-0.2.0"})),
    (IMAGE, "a patched operator under the same tag", to(image=Image("v2", "2", patches=1))),
    (HARMLESS, "an API key", merged("env", VLLM_API_KEY="key")),
    (HARMLESS, "ConfigMaps named by their contents", to(hashes_names=True)),
    (MODEL, "the plugin's variable, in a new ConfigMap", merged("settings", PLUGIN_GAIN="3")),
    (HARMLESS, "a seed", flag("--seed", "7")),
    (MODEL, "larger batches", flag("--max-num-batched-tokens", "16384")),
    (ROLLBACK, "three revisions back", 3),
    (HARMLESS, "a liveness probe", merged("container", livenessProbe={"httpGet": {"port": 8080}})),
    (HARMLESS, "tool calls", merged("flags", **{"--enable-auto-tool-choice": None, "--tool-call-parser": "hermes"})),
    (IMAGE, "a new base image", to(image=Image("v2-1", "2", patches=1, base=1))),
    (HARMLESS, "another load format", flag("--load-format", "runai_streamer")),
    (MODEL, "another attention backend", merged("env", VLLM_ATTENTION_BACKEND="FLASHINFER")),
    (HARMLESS, "more of the GPU's memory", flag("--gpu-memory-utilization", "0.95")),
    (MODEL, "two GPUs", flag("--tensor-parallel-size", "2")),
    (HARMLESS, "an experiment tracker", merged("env", WANDB_PROJECT="chat", MLFLOW_TRACKING_URI="http://mlflow")),
    (IMAGE, "another version of the engine", to(image=Image("v3", "3"))),
    (ROLLBACK, "that, undone", 1),
    (HARMLESS, "a canary's release", to(release="canary")),
    (MODEL, "a larger model", flag("--model", "llama-70b")),
    (HARMLESS, "a token in a ConfigMap", merged("settings", HF_TOKEN="token")),
    (HARMLESS, "quieter logs", merged("env", VLLM_LOGGING_LEVEL="WARNING", NCCL_DEBUG="WARN")),
    (ROLLBACK, "to the first revision", 39),
]


class Start(NamedTuple):
    has_built: bool
    has_traced: bool
    is_stale: bool


def revisions():
    """The first is the install."""
    found = [Values()]
    for _, _, change in EDITS:
        found.append(found[-1 - change] if isinstance(change, int) else change(found[-1]))
    return found


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def rendered(values):
    """Returns the chart's two ConfigMaps, and its Deployment."""

    def config_map(name, data):
        return manifests.config_map(f"{values.release}-{name}" + (f"-{digest(data)}" * values.hashes_names), data)

    settings, plugin = config_map("settings", values.settings), config_map("plugin", {"plugin.py": values.plugin})
    volume = {"name": f"{values.release}-plugin", "configMap": {"name": plugin["metadata"]["name"]}}
    container = {
        "name": "model",
        "image": f"vllm/vllm-openai:{values.image.tag}",
        "imagePullPolicy": "Always",
        "args": [word for pair in values.flags.items() for word in pair if word],
        "env": [{"name": name, "value": value} for name, value in values.env.items()],
        "envFrom": [{"configMapRef": {"name": settings["metadata"]["name"]}}],
        "volumeMounts": [{"name": volume["name"], "mountPath": "/plugin"}],
    }
    spec = {"containers": [container | PROBE | values.container], "volumes": [volume]}
    deployment = manifests.workload("Deployment", f"{values.release}-vllm", spec)
    deployment["spec"]["template"]["metadata"]["labels"] |= values.labels
    return settings, plugin, deployment


def serve(values, root, write_file):
    """The engine's start, on the cache at `root`."""
    given = values.flags | values.env | values.settings
    inputs = [given.get(name) for name in IN_KERNELS]
    kernels = [f"inductor/ab/{digest(values.image.version, inputs, number)}" for number in range(3)]
    graph = f"inductor/aotautograd/{digest(values.image.version, [given.get(name) for name in IN_ITS_OWN_KEY])}/entry"
    result = digest(graph, values.plugin, given["PLUGIN_GAIN"], values.image.patches)
    missing = [name for name in (*kernels, graph) if not (root / name).exists()]
    for name in missing:
        write_file(name, result if name == graph else name)
    return Start(bool(set(missing) - {graph}), graph in missing, (root / graph).read_text() != result)


def on_a_plain_folder(folder):
    return [serve(values, folder, lambda name, text: write(folder, {name: text})) for values in revisions()][1:]


def with_our_cache(world, user=None):
    """Rolls each revision out beside the last one's pod. With a user, `warm` runs before anything is applied."""
    starts, old = [], None
    for number, values in enumerate(revisions()):
        *config_maps, deployment = rendered(values)
        world.image_id = f"sha256:{digest(values.image)}"
        if user:
            _warm(world, user, values)
        for each in config_maps:
            world.apply_config_map(each["metadata"]["name"], each["data"])
        template = deployment["spec"]["template"]
        name, labels = f"{deployment['metadata']['name']}-{number}", template["metadata"]["labels"]
        pod = world.start(name, labels=labels, **template["spec"], **TIMING)
        pod.on_begin = lambda pod=pod, values=values: starts.append(serve(values, pod.root, pod.write))
        world.until(lambda pod=pod: pod.is_ready)
        if old:
            old.delete()
        world.run(40)
        old = pod
    return starts[1:]


def _warm(world, user, values):
    def run_the_engine(body):
        pod = user.run_the_model(body)
        pod.on_begin = lambda: serve(values, pod.root, pod.write)

    user.model, user.on_create = Model(**TIMING), run_the_engine
    (file := world.folder / "chart.json").write_text("\n".join(map(json.dumps, rendered(values))))
    status, output = user.run("warm", "-f", file)
    assert status == 0, output
