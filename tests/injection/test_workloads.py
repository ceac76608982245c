"""Copying the annotation into a workload's template, and taking it out again."""

import pytest

from compilecache.api.names import CACHE, CONTAINER, COPIED
from compilecache.injection.workloads import missed_its_template, with_annotated_template

A, B = {CACHE: "a"}, {CACHE: "b"}
COPY_OF_A, COPY_OF_B = A | {COPIED: CACHE}, B | {COPIED: CACHE}


def workload(own, template, kind="Deployment"):
    return {
        "kind": kind,
        "metadata": {"annotations": own},
        "spec": {"template": {"metadata": {"annotations": template}}},
    }


CASES = {  # The old object if any, the new one, and the template's annotations afterwards.
    "created": (None, (A, {"x": "y"}), COPY_OF_A | {"x": "y"}),
    "created with a container": (
        None,
        (A | {CONTAINER: "c"}, {}),
        A | {CONTAINER: "c", COPIED: f"{CACHE},{CONTAINER}"},
    ),
    "the template's own wins": (None, (A, B), B),
    "made by a CronJob": (None, ({}, COPY_OF_A, "Job"), COPY_OF_A),
    "added": (({}, {}), (A, {}), COPY_OF_A),
    "changed": ((A, COPY_OF_A), (B, COPY_OF_A), COPY_OF_B),
    "removed": ((A, COPY_OF_A), ({}, COPY_OF_A), {}),
    "removed, with one of the template's own": ((A, B), ({}, B), B),
    "replaced by a manifest without our copy": ((A, COPY_OF_A), (A, {}), COPY_OF_A),
    "rolled back": ((B, COPY_OF_B), (A, COPY_OF_A), COPY_OF_A),
    "our copy edited by the user": ((A, COPY_OF_A), (A, COPY_OF_B), B),
    "an unrelated update of one that we missed": ((A, {}), (A | {"x": "y"}, {}), {}),
    "a live Job": (({}, {}, "Job"), (A, {}, "Job"), {}),
}


@pytest.mark.parametrize(("old", "new", "expected"), CASES.values(), ids=CASES)
def test_the_template_afterwards(old, new, expected):
    after = with_annotated_template(workload(*new), old and workload(*old))
    assert after == workload(new[0], expected, *new[2:])


@pytest.mark.parametrize(("template", "missed"), [({}, True), (COPY_OF_B, True), (COPY_OF_A, False), (B, False)])
def test_a_missed_template_is_recognised(template, missed):
    assert missed_its_template(workload(A, template)) == missed
