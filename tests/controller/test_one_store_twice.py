"""A store's folder bears its CompileCache's name, which another namespace may use too."""

import pytest

from hack.testbed import manifests

BUCKET = {"bucket": {"url": "s3://caches/team"}}


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        ({}, {}, "StoreUsedTwice"),
        ({}, {"storage": {"bucket": {"url": "s3://caches/team/"}, "subPath": "cache"}}, "StoreUsedTwice"),
        ({"storage": BUCKET | {"subPath": "cache"}}, {}, "None"),
        ({}, {"storage": BUCKET | {"subPath": "theirs"}}, "None"),
        ({}, {"storage": {"bucket": {"url": "s3://caches/team", "endpoint": "https://other.example.com"}}}, "None"),
        ({}, {"mode": "ReadOnly"}, "None"),
    ],
)
def test_two_caches_that_prune_each_other_by_accident_are_told(world, ours, theirs, reason):
    world.api.put("compilecaches", manifests.compile_cache(**{"storage": BUCKET} | ours))
    world.api.put("compilecaches", manifests.compile_cache(**{"storage": BUCKET} | theirs), namespace="other")
    world.run(10)
    degraded = world.condition("Degraded")
    assert (degraded.reason, "other/cache" in degraded.message) == (reason, reason != "None")
    world.api.delete("compilecaches", "cache", namespace="other")
    world.run(10)
    assert world.condition("Degraded").status == "False"
