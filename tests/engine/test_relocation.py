"""After a change vLLM looks in a new folder. Its kernels follow it there, and its graphs do not."""

import pytest

from compilecache.engine.relocation import Relocator
from compilecache.keys.key import Key
from tests.helpers import KEY, cli, write
from tests.layouts import vllm_kernels, vllm_model_infos, vllm_run, without


def key(number):
    return Key(KEY.factors | {"arg:--max-model-len": str(number)})


def folder(name):
    return f"vllm/torch_compile_cache/torch_aot_compile/{name}/inductor_cache/"


def start_vllm(pod, name):
    """Makes its folder as vLLM does. Returns what it then finds there."""
    relocator = Relocator(pod.cache)
    pod.write({folder(name): None})
    relocator.fill_new_folders()
    return {path for path in pod.files if path.startswith(folder(name))}


def finish_vllm(pod, name):
    missing = vllm_run(name).keys() - pod.files.keys()
    for path in vllm_run(name).keys() - missing:
        (pod.root / path).read_bytes()
    return pod.write({path: vllm_run(name)[path] for path in missing})


def test_every_rollout_finds_its_kernels_and_stores_only_its_own_folder(fleet):
    fleet.pod(vllm_run("0"), key=key(0)).save()
    for number in range(1, 5):
        pod = fleet.warm_pod(key=key(number))
        assert start_vllm(pod, str(number)) == vllm_kernels(str(number)).keys()
        finish_vllm(pod, str(number)).save()
        assert fleet.warm_pod(key=key(number)).files == without(vllm_run(str(number)), "/locks/")


def test_kernels_stay_where_they_are_if_vllms_own_key_is_the_same(fleet):
    fleet.pod(vllm_run("0"), key=key(0)).save()
    pod = fleet.warm_pod(key=key(1))
    assert start_vllm(pod, "0") == vllm_kernels("0").keys()
    finish_vllm(pod, "0").save()
    assert fleet.warm_pod(key=key(1)).files == without(vllm_run("0"), "/locks/")


@pytest.mark.parametrize("graphs", [False, True])
def test_they_also_follow_under_one_key_and_graphs_only_if_asked(fleet, graphs):
    fleet.pod(vllm_run("0")).save()
    pod = fleet.warm_pod(inherit_graphs=graphs)
    expected = without(vllm_run("1"), "/locks/", "/rank_", "/modelinfos/") if graphs else vllm_kernels("1")
    assert start_vllm(pod, "1") == expected.keys()


def test_a_key_stays_empty_until_vllm_has_chosen_so_that_the_next_pod_inherits_too(fleet):
    fleet.pod(vllm_run("0"), key=key(0)).save()
    assert fleet.warm_pod(key=key(1)).save().status == "skipped"
    assert start_vllm(fleet.warm_pod(key=key(1)), "1") == vllm_kernels("1").keys()


def test_a_vllm_that_compiles_no_model_passes_on_only_what_it_can_read(fleet):
    fleet.pod(vllm_run("0"), key=key(0)).save()
    fleet.warm_pod(key=key(1)).write({"mine/a": b"a"}).save()
    assert fleet.warm_pod(key=key(1)).files == vllm_model_infos() | {"mine/a": b"a"}


def test_neither_a_changed_kernel_follows_nor_is_one_replaced_that_vllm_has_begun(fleet):
    fleet.pod(vllm_run("0")).save()
    torn, begun = min(vllm_kernels("0")), max(vllm_kernels("1"))
    pod = fleet.warm_pod().write({torn: "", begun: "begun"})
    assert start_vllm(pod, "1") == vllm_kernels("1").keys() - {min(vllm_kernels("1"))}
    assert pod.files[begun] == b"begun"


def test_kernels_that_were_purged_do_not_come_back_in_a_new_folder(fleet):
    fleet.pod(vllm_run("0")).save()
    pod = fleet.warm_pod()
    pod.cache.key_folder.start_generation(2)
    assert start_vllm(pod, "1")
    assert pod.save().status == "skipped"


def test_run_brings_them_while_its_command_waits(tmp_path):
    flags = ["--store", tmp_path / "store", "--dir", root := tmp_path / "root"]
    write(tmp_path / "compiled", vllm_run("0"))
    cli("run", *flags, "--key=old", "--", "sh", "-c", 'cp -r "$0"/* "$1"', tmp_path / "compiled", root)
    script = 'mkdir -p "$1"; for _ in $(seq 600); do [ -e "$2" ] && exit 0; sleep 0.1; done; exit 1'
    command = ["sh", "-c", script, "-", root / folder("1"), root / min(vllm_kernels("1"))]
    assert cli("run", *flags, "--key=new", "--", *command).returncode == 0
