"""`compilecache inject`, on files as people save them."""

import copy
import json

import pytest
import yaml

from hack.testbed import manifests
from hack.testbed.cluster import REPOSITORY
from hack.testbed.space import is_injected
from tests.helpers import cli

TEXT = (REPOSITORY / "examples/torch.yaml").read_text()
OBJECTS = list(yaml.safe_load_all(TEXT))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
SAVED_AS = {
    "CRLF and a BOM": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16, as PowerShell redirects": TEXT.encode("utf-16"),
    "empty documents and comments": f"---\n# nothing\n---\n{TEXT}\n---\n".encode(),
    "the cache last": yaml.dump_all(OBJECTS[::-1], sort_keys=False).encode(),
    "a List": yaml.dump(LIST, sort_keys=False).encode(),
    "JSON with tabs": json.dumps(LIST, indent="\t").encode(),
    "an anchor's name used twice": TEXT.replace("kind: Deployment", "x: [&a 1, &a 2]\nkind: Deployment").encode(),
    "a JSON array": json.dumps(OBJECTS).encode(),
    "JSON objects one after another": "\n".join(json.dumps(found, indent=1) for found in OBJECTS).encode(),
}
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CPU_LIMIT = "          resources: {limits: {cpu: inf}}\n"
WRONG = {
    "not YAML": ("kind: [", "line 2"),
    "not text": ("\udcff\udcfd" * 9, "decode"),
    "not an object": ("hello", "not a Kubernetes object"),
    "no workload": ("kind: Service", "no pod and no workload"),
    "a wrong type": (TEXT.replace("claimName: compile-cache", "claimName: [a]"), "$.spec.storage.claimName"),
    "a wrong size": (TEXT.replace("  storage: {claimName", "  limits: {podSize: lots}\n  storage: {claimName"), "lots"),
    "a container without a name": (TEXT.replace("- name: model\n", "-\n"), "Deployment my-model is not valid"),
    "too many aliases": (LAUGHS, "more than 2,000,000 values"),
    "aliases of a long text": (f"a: &a {'x' * (1 << 20)}\nb: [{'*a, ' * 5000}]", "more than 32Mi of text"),
    "infinity": (TEXT + "\n---\nkind: Pod\nspec: {limits: {cpu: .inf}}", "document 4: cpu is inf"),
    "infinity as text": (TEXT.replace("- name: model\n", "- name: model\n" + CPU_LIMIT), "'inf' is not a quantity"),
    "a later document that is not YAML": (TEXT + "\n---\nkind: [", "file, document 4: while parsing"),
    "a wrong claim": (TEXT.replace("[ReadWriteMany]", "5"), "document 1: PersistentVolumeClaim compile-cache is not"),
    "too deep": ("a: " + "[" * 100_000, "nest"),
    "too large": (" " * (17 << 20), "larger than 16Mi"),
}


@pytest.fixture(scope="module")
def clean():
    return cli("inject", "-f", "-", input=TEXT)


def test_it_prints_the_pod(clean):
    [pod] = yaml.safe_load_all(clean.stdout)
    assert (is_injected(pod), pod["kind"], clean.stderr) == (True, "Pod", "")


@pytest.mark.parametrize("data", SAVED_AS.values(), ids=SAVED_AS)
def test_any_way_of_saving_gives_the_same(tmp_path, clean, data):
    (tmp_path / "file").write_bytes(data)
    assert cli("inject", "-f", tmp_path / "file").stdout == clean.stdout


@pytest.mark.parametrize(("text", "cause"), WRONG.values(), ids=WRONG)
def test_a_wrong_file_gets_one_line_with_the_cause(tmp_path, text, cause):
    (tmp_path / "file").write_bytes(text.encode(errors="surrogateescape"))
    done = cli("inject", "-f", tmp_path / "file")
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in line


def test_it_says_why_a_pod_would_go_without():
    done = cli("inject", "--json", "-f", "-", input=TEXT.replace("ReadWriteMany", "ReadWriteOnce"))
    assert not is_injected(json.loads(done.stdout)["items"][0])
    assert "Deployment my-model: no compile cache: claim compile-cache is ReadWriteOnce" in done.stderr


def test_an_alias_stands_for_the_latest_anchor_of_its_name():
    text = TEXT.replace("- name: model\n", "- name: model\n          args: [&a one, *a, &a two, *a]\n")
    [pod] = yaml.safe_load_all(cli("inject", "-f", "-", input=text).stdout)
    assert pod["spec"]["containers"][0]["args"] == ["one", "one", "two", "two"]


def test_an_annotation_that_reaches_no_pod_is_told_where_it_belongs():
    done = cli("inject", "-f", "-", input=json.dumps([*OBJECTS[:-1], OBJECTS[-1] | {"kind": "Rollout"}]))
    assert "cache does nothing here; it belongs in spec.template.metadata.annotations" in done.stderr


def test_a_namespace_in_the_input_opts_its_pods_in():
    namespace = {"kind": "Namespace", "metadata": {"name": "ml", "labels": {"compilecache.dev/enabled": "all"}}}
    cache = {"kind": "CompileCache", "metadata": {"name": "default"}}
    workload = OBJECTS[-1] | {"metadata": {"name": "my-model"}}
    [pod] = yaml.safe_load_all(cli("inject", "-f", "-", input=json.dumps([namespace, cache, workload])).stdout)
    assert pod["spec"]["initContainers"][0]["name"] == "compile-cache-load"


def test_diff_names_the_factors_in_which_workloads_differ(tmp_path):
    def saved(name, *arguments):
        workload = copy.deepcopy(OBJECTS[-1])
        workload["metadata"]["name"] = name
        workload["spec"]["template"]["spec"]["containers"][0].setdefault("args", []).extend(arguments)
        (tmp_path / name).write_text(json.dumps(workload))
        return "-f", tmp_path / name

    files = ["-f", "-", *saved("moved", "--port", "1"), *saved("longer", "--max-model-len", "9")]
    assert cli("inject", *files, "--diff", input=TEXT).stdout.splitlines() == [
        "moved has the same key as my-model",
        "longer differs from my-model in: arg:--max-model-len",
    ]
    rows = json.loads(cli("inject", *files, "--diff", "--json", input=TEXT).stdout)
    unseen = ["the image behind my-model:1.0"]
    assert rows[1] == {
        "name": "longer",
        "comparedWith": "my-model",
        "differs": ["arg:--max-model-len"],
        "unseen": unseen,
    }
    alone = cli("inject", "-f", "-", "--diff", input=TEXT)
    assert (alone.returncode, "needs two workloads" in alone.stderr) == (1, True)


def test_diff_tells_two_versions_of_one_workload_apart_by_their_files(tmp_path):
    (tmp_path / "next.json").write_text(json.dumps(OBJECTS[-1]))
    said = cli("inject", "-f", "-", "-f", "next.json", "--diff", input=TEXT, cwd=tmp_path).stdout
    assert said.startswith("my-model (next.json, document 1) has the same key as my-model (stdin, document ")


def config_map(name, **data):
    return {"kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def reader(name, source="settings"):
    model = {"name": "m", "image": "m@sha256:1", "envFrom": [{"configMapRef": {"name": source}}]}
    model["volumeMounts"] = [{"name": "v", "mountPath": "/model.json", "subPath": "model.json"}]
    spec = {"containers": [model], "volumes": [{"name": "v", "configMap": {"name": source}}]}
    return manifests.pod(name, spec)


OLD, NEW = (config_map("settings", **{"model.json": name, "HF_TOKEN": name}) for name in ("small", "large"))
EDITED = ["config:/model.json", "env:model.json"]


@pytest.mark.parametrize(
    ("files", "differs", "unseen"),
    [
        ([[OLD, reader("a"), NEW, reader("b")]], EDITED, []),
        ([[reader("a"), OLD, reader("b"), NEW]], EDITED, []),
        ([[reader("a"), OLD], [reader("b"), NEW]], EDITED, []),
        ([[OLD], [reader("a")], [NEW], [reader("b")]], EDITED, []),
        ([[OLD], [reader("a")], [reader("b")]], [], []),
        ([[OLD, reader("a")], [config_map("new", **OLD["data"] | {"HF_TOKEN": "2"}), reader("b", "new")]], [], []),
        ([[reader("a")], [NEW, reader("b")]], [], ["ConfigMap settings"]),
        (
            [[reader("a"), reader("b", "new")]],
            ["ConfigMap new", "ConfigMap settings"],
            ["ConfigMap settings", "ConfigMap new"],
        ),
    ],
)
def test_diff_compares_the_config_maps_in_its_input_and_names_those_that_are_not(tmp_path, files, differs, unseen):
    flags = []
    for number, objects in enumerate([[manifests.compile_cache()], *files]):
        (tmp_path / str(number)).write_text(json.dumps(objects))
        flags += ["-f", tmp_path / str(number)]
    [row] = json.loads(cli("inject", *flags, "--diff", "--json").stdout)
    assert (row["differs"], row["unseen"]) == (differs, unseen)
    if unseen:
        assert f"the input does not show them: {unseen[0]}" in cli("inject", *flags, "--diff").stderr


def test_without_the_compile_cache_it_says_to_add_that():
    assert "give it the CompileCache too" in cli("inject", "-f", "-", input=json.dumps(OBJECTS[-1])).stderr


def test_diff_sees_what_a_workloads_file_and_its_controller_add(tmp_path):
    def compared(kind, spec, edit):
        annotations = {"annotations": {"compilecache.dev/cache": "c"}}
        cache = {"kind": "CompileCache", "metadata": {"name": "c"}, "spec": {"storage": {"claimName": "c"}, "key": {}}}
        model = {"name": "m", "args": ["--port=1"], "volumeMounts": [{"name": "w", "mountPath": "/llama"}]}
        template = {"metadata": annotations, "spec": {"containers": [model]}}
        text = json.dumps([cache, {"kind": kind, "metadata": {"name": "w"}, "spec": spec(template)}])
        (tmp_path / "after").write_text(text.replace(*edit))
        rows = json.loads(cli("inject", "-f", "-", "-f", tmp_path / "after", "--diff", "--json", input=text).stdout)
        assert [row["name"] for row in rows] == [row["comparedWith"] for row in rows]
        return [row["differs"] for row in rows]

    def stateful_set(template):
        return {"template": template, "volumeClaimTemplates": [{"metadata": {"name": "w"}}]}

    def leader_worker_set(template):
        worker = template | {"spec": {"containers": [{"name": "m", "args": ["--headless"]}]}}
        return {"leaderWorkerTemplate": {"size": 2, "leaderTemplate": template, "workerTemplate": worker}}

    assert compared("StatefulSet", stateful_set, ('"key": {}', '"key": {"salt": "2"}')) == [["salt"]]
    assert compared("StatefulSet", stateful_set, ("llama", "qwen")) == [["volume:/llama", "volume:/qwen"]]
    assert compared("LeaderWorkerSet", leader_worker_set, ("", "")) == [[], []]
    assert compared("LeaderWorkerSet", leader_worker_set, ("port=1", "port=2")) == [[], []]
    assert compared("LeaderWorkerSet", leader_worker_set, ("port=1", "dtype=half")) == [["arg:--dtype"], ["group"]]
