"""What we read from /proc and /sys, on made-up trees."""

import pytest

from compilecache.keys.key import key_here
from compilecache.migrations import former_key
from compilecache.support import container
from tests.helpers import write


def device(slot, vendor, model, kind):
    parts = {"vendor": vendor, "device": model, "class": kind}
    return {f"sys/bus/pci/devices/0000:{slot}/{name}": f"0x{value}\n" for name, value in parts.items()}


def cpu(flags):
    return {"proc/cpuinfo": f"processor\t: 0\ncpu MHz\t: {len(flags)}\nflags\t\t: {flags}\n"}


NODE = cpu("sse2 avx2") | device("01:00.0", "10de", "2330", "030200") | {"sys/module/nvidia/version": "570.86.15\n"}


@pytest.fixture
def key(tmp_path_factory):
    def on(files, root="/cache"):
        write(system := tmp_path_factory.mktemp("system"), files)
        return key_here({"name": "model"}, root, str(system))

    return on


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        (cpu("sse2 avx2 avx512f"), "cpu"),
        (cpu("sse2 avx2 amx_bf16"), "cpu"),
        (cpu("sse2 avx2 sve2"), "cpu"),
        (device("01:00.0", "10de", "20b0", "030200"), "accelerator"),
        (device("02:00.0", "1ae0", "0063", "ff0000"), "accelerator"),
        ({"sys/module/nvidia/version": "580.65.06\n"}, "driver"),
    ],
)
def test_other_hardware_is_a_miss(fleet, key, change, factor):
    ours, theirs = key(NODE), key(NODE | change)
    assert {name for name, _ in ours.factors.items() ^ theirs.factors.items()} == {factor}
    fleet.pod({"mine/a": "a"}, key=ours).save()
    assert [fleet.pod(key=one).load().status for one in (key(NODE), theirs)] == ["loaded", "miss"]


def test_a_partitioned_amd_gpu_is_another_accelerator_and_a_whole_one_keeps_its_key(key):
    def in_mode(compute, memory):
        modes = {"current_compute_partition": f"{compute}\n", "current_memory_partition": f"{memory}\n"}
        return key(amd | {f"sys/bus/pci/devices/0000:01:00.0/{name}": mode for name, mode in modes.items()}).id

    amd = cpu("sse2") | device("01:00.0", "1002", "74a1", "120000")
    assert in_mode("SPX", "NPS1") == key(amd).id
    assert len({in_mode("SPX", "NPS1"), in_mode("CPX", "NPS1"), in_mode("CPX", "NPS4")}) == 3


def test_the_first_releases_key_is_what_that_release_computed(tmp_path):
    write(tmp_path, NODE | cpu("sse2 avx2 user_shstk hypervisor"))
    assert former_key.key({"name": "model"}, "/cache", str(tmp_path)).factors["cpu"] == "7677bfcfabe7e5aa"


def test_another_root_is_a_miss(key):
    assert key(NODE).id != key(NODE, "/elsewhere").id


@pytest.mark.parametrize(
    "change",
    [
        cpu("avx2 sse2 hypervisor ibrs_enhanced tsc_known_freq user_shstk rtm a_future_mitigation"),
        device("02:00.0", "10de", "2330", "030200"),
        device("03:00.0", "15b3", "1021", "020700"),
        device("04:00.0", "1a03", "2000", "030000"),
    ],
    ids=["a kernel update", "a second GPU of the kind", "a network card", "a management board"],
)
def test_what_no_compiler_sees_changes_nothing(key, change):
    assert key(NODE).id == key(NODE | change).id


V1 = {"proc/self/cgroup": "4:cpu,cpuacct:/pod/us\n3:memory:/pod/us\n"}
V2 = {"proc/self/cgroup": "0::/\n"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        (V2 | {"sys/fs/cgroup/cpu.max": "max 100000", "sys/fs/cgroup/memory.max": "max"}, 8),
        (V2 | {"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        (V2 | {"sys/fs/cgroup/memory.max": str(128 << 20)}, 2),
        (V1 | {f"sys/fs/cgroup/cpu,cpuacct/pod/cpu.cfs_{n}_us": v for n, v in (("quota", "50"), ("period", "100"))}, 1),
        (V1 | {"sys/fs/cgroup/memory/pod/us/memory.limit_in_bytes": str(64 << 20)}, 1),
    ],
)
def test_threads_follow_the_containers_limits_and_not_the_nodes(tmp_path, monkeypatch, files, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(192), raising=False)
    write(tmp_path, files)
    assert container.thread_count(str(tmp_path)) == threads
