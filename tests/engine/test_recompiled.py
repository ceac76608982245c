"""Whether a model used what it was given, and if not, why."""

import json
import os

import pytest

from compilecache.agent.sidecar import recompiles, results, vllm_factors
from compilecache.engine.relocation import Relocator
from compilecache.keys.key import Key
from tests.helpers import KEY
from tests.layouts import ELF, JAX, PICKLE, flashinfer_module, vllm_kernels, vllm_run, without

NEW_KEY = Key(KEY.factors | {"arg:--max-model-len": "2"})
MODEL = next(name for name in vllm_run() if name.endswith("/model"))


@pytest.fixture(params=[True, False], ids=["relatime", "noatime"])
def access_times(request, monkeypatch, tmp_path):
    if request.param and not results.keeps_access_times(bytes(tmp_path)):
        pytest.skip("this disk keeps no access times")
    monkeypatch.setattr(results, "keeps_access_times", lambda _: request.param)
    return request.param


def read(pod, names):
    for name in names:
        (pod.root / name).read_bytes()


def judge_of(pod):
    followed = results.Results(pod.cache, os.stat(pod.cache.root.ledger_path(pod.cache.ledger_scope)).st_mtime_ns)
    return lambda: recompiles.recompiled(pod.cache.root.path, followed.survey())


def restored(fleet, files, **changes):
    earlier = fleet.pod(files)
    for name in earlier.files:
        os.utime(earlier.root / name, (1e9, 1e9))
    vllm_factors.write_hashes(earlier.cache.root.path)
    earlier.save()
    pod = fleet.warm_pod(**changes)
    return pod, judge_of(pod)


def graphs(*numbers):
    return {f"inductor/fxgraph/ab/{n}/pickle": PICKLE for n in numbers}


@pytest.mark.parametrize(
    ("used", "built", "flagged_with"), [(0, 5, {True, False}), (5, 5, {False}), (0, 0, set()), (0, 2, {True})]
)
def test_new_shapes_are_not_taken_for_an_ignored_cache(fleet, access_times, used, built, flagged_with):
    pod, judge = restored(fleet, graphs(*range(5)))
    read(pod, graphs(*range(used)))
    pod.write(graphs(*range(100, 100 + built)))
    verdict = f"inductor was given 5 compiled results and built {built} anew, likely because its own hash changed"
    assert judge() == (verdict if access_times in flagged_with else "")


def test_a_result_that_is_used_and_added_to_was_not_compiled_again(fleet, access_times):
    pod, judge = restored(fleet, graphs(0) | {"jax/f-cache": JAX, "jax/f-atime": "1"})
    pod.write({"inductor/fxgraph/ab/0/another": PICKLE, "jax/f-atime": "2"})
    assert judge() == ""


def test_a_model_that_vllm_writes_again_is_reported_although_its_kernels_are_read(fleet, access_times):
    pod, judge = restored(fleet, vllm_run())
    read(pod, without(vllm_run(), "/locks/"))
    assert judge() == ""
    pod.write({MODEL: PICKLE})
    assert judge().startswith("vllm was given 1 compiled results and built 1 anew, likely because it could not")


def test_inherited_kernels_that_are_built_again_in_another_folder_are_reported(fleet, access_times):
    pod, judge = restored(fleet, vllm_run(), key=NEW_KEY)
    pod.write(vllm_run("other"))
    assert judge().startswith("vllm was given 9 compiled results and built 9 anew")


def test_a_new_key_may_trace_again_and_build_new_kernels(fleet, access_times):
    pod, judge = restored(fleet, vllm_run(), key=NEW_KEY)
    relocator = Relocator(pod.cache)
    pod.write(without(vllm_run("other"), *vllm_kernels("other")))
    relocator.fill_new_folders()
    pod.write({name.replace(".so", "-new.so"): ELF for name in vllm_kernels("other") if name.endswith(".so")})
    assert judge() == ""


def test_the_second_pod_of_a_rollout_may_build_new_kernels_as_the_first_does(fleet, access_times):
    restored(fleet, {"inductor/ab/old.so": ELF}, key=NEW_KEY)[0].save()
    second = fleet.warm_pod(key=NEW_KEY)
    judge = judge_of(second)
    second.write({"inductor/ab/new.so": ELF})
    assert judge() == ""


@pytest.mark.parametrize(
    "files", [flashinfer_module("pre"), {"extensions/e/e.so": ELF, "extensions/e/build.ninja": "n"}]
)
def test_a_library_that_ninja_builds_again_is_reported(fleet, access_times, files):
    pod, judge = restored(fleet, files)
    pod.write({name: content for name, content in files.items() if name.endswith(".so")})
    assert "was given 1 compiled results and built 1 anew" in judge()


def notes(folder, **env):
    text = json.dumps({"env": {"VLLM_USE_V1": 1} | env, "config_hash": "1"})
    return {f"vllm/torch_compile_cache/{folder}/rank_0_0/backbone/cache_key_factors.json": text}


def test_the_cause_is_named_from_vllms_notes_whose_values_are_never_stored(fleet, access_times):
    pod, judge = restored(fleet, vllm_run() | notes("a", VLLM_API_KEY="hunter2"))
    assert [name for name, content in fleet.warm_pod().files.items() if b"hunter2" in content] == []
    pod.write(vllm_run("other") | notes("b", VLLM_API_KEY="hunter3"))
    vllm_factors.write_hashes(pod.cache.root.path)
    assert judge().endswith("likely because its own hash changed in env.VLLM_API_KEY")


def test_new_notes_beside_a_model_that_was_used_are_no_compile(fleet, access_times):
    pod, judge = restored(fleet, vllm_run() | notes("a"))
    pod.write(notes("b"))
    vllm_factors.write_hashes(pod.cache.root.path)
    assert judge() == ""


def test_notes_are_not_read_through_a_link(fleet, tmp_path):
    (secret := tmp_path / "credentials.json").write_text('{"key": "hunter2"}')
    pod = fleet.pod(dict.fromkeys(notes("a"), secret))
    vllm_factors.write_hashes(pod.cache.root.path)
    assert pod.files == {}
