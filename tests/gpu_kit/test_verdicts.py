"""What the kit makes of figures and hardware that no test machine can produce."""

import pytest

from gpu_kit import machine, trial
from gpu_kit.pod import Answer, Start
from gpu_kit.trial import COLD, EARLIER, RESTORED, WARM_DISK, Trial, Verdict
from tests.engine.test_machine import NODE, cpu
from tests.helpers import write


def start(output=(1.0, 2.0), hits=2, builds=0, compiled=()):
    return Start(1, Answer(0, list(output), hits, builds), list(compiled))


@pytest.mark.parametrize(
    ("starts", "verdict"),
    [
        ({RESTORED: start((1.0, 2.0005))}, Verdict.OK),
        ({RESTORED: start((1.0, 2.01))}, Verdict.WRONG),
        ({RESTORED: start((1.0,))}, Verdict.WRONG),
        ({RESTORED: start(compiled=["a.cubin"])}, Verdict.NEEDLESS),
        ({RESTORED: start(builds=1)}, Verdict.NEEDLESS),
        ({RESTORED: start(builds=1, compiled=["a.so"]), WARM_DISK: start(builds=1, compiled=["a.so"])}, Verdict.OK),
        ({RESTORED: start(hits=0, builds=2), WARM_DISK: start(hits=0, builds=2)}, Verdict.NEEDLESS),
        ({COLD: start()}, Verdict.UNDECIDED),
        ({WARM_DISK: start((3.0, 2.0)), RESTORED: start((4.0, 2.0))}, Verdict.UNDECIDED),
        (
            {EARLIER: start((5.0, 5.0), compiled=["a.cubin"]), RESTORED: start(builds=2, compiled=["b.cubin"])},
            Verdict.OK,
        ),
        ({EARLIER: start((5.0, 5.0), compiled=["a.cubin"]), RESTORED: start(compiled=["a.cubin"])}, Verdict.NEEDLESS),
        ({EARLIER: start()}, Verdict.UNDECIDED),
    ],
)
def test_the_verdict(starts, verdict):
    starts = {COLD: start(hits=0, builds=2, compiled=["a.cubin"]), WARM_DISK: start(), RESTORED: start()} | starts
    assert trial.judged(Trial("name", "title", starts=starts))[0] == verdict


@pytest.mark.parametrize(("node", "agrees"), [(NODE, True), (cpu("sse2"), False)], ids=["seen", "in a sandbox"])
def test_our_factors_are_compared_with_nvidia_smi(tmp_path, monkeypatch, node, agrees):
    answer = "NVIDIA H100 80GB HBM3, 0x233010DE, 570.86.15, 9.0, Disabled"
    write(tmp_path, node | {"nvidia-smi": f"#!/bin/sh\necho {answer}\necho {answer}\n"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    rows = {row.factor: (row.nvidia_smi, row.agrees) for row in machine.hardware(str(tmp_path))}
    assert (rows["accelerator"], rows["driver"]) == (("10de:2330", agrees), ("nvidia 570.86.15", agrees))
