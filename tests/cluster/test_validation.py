"""What `kubectl apply` says to a CompileCache."""

import pytest
import yaml

from compilecache.api.resource import CompileCache
from hack.testbed import manifests
from hack.testbed.cluster import CommandError

WRONG = [
    (
        {"storage": {"claimName": "a", "bucket": {"url": "s3://a"}}},
        "spec.storage",
        "at most one of claimName, claimTemplate",
    ),
    ({"storage": {"bucket": {"url": "caches/llama"}}}, "spec.storage.bucket.url", "s3://bucket/prefix"),
    ({"storage": {"bucket": {"url": "s3://a", "endpoint": "a:9000"}}}, "spec.storage.bucket.endpoint", "like https"),
    ({"signing": {}}, "spec.signing", "set secretName, trustedKeys or both"),
    ({"signing": {"trustedKeys": ["ssh-rsa AAAA"]}}, "spec.signing.trustedKeys[0]", "openssl pkey -pubout"),
    ({"storage": {"claimName": "a", "claimTemplate": {"resources": {}}}}, "spec.storage", "set at most one"),
    ({"storage": {"claimName": "Not A Name"}}, "spec.storage.claimName", "PersistentVolumeClaim"),
    ({"storage": {"claimName": "a", "subPath": "a/../.."}}, "spec.storage.subPath", "like team/llama"),
    ({"mode": "readonly"}, "spec.mode", "ReadOnly"),
    ({"healing": "off"}, "spec.healing", "Off"),
    ({"healing": True}, "spec.healing", "Auto"),
    ({"frameworks": ["torch"]}, "spec.frameworks[0]", "inductor"),
    ({"extraCaches": [{"name": "triton", "env": "X"}]}, "spec.extraCaches[0].name", "built in"),
    ({"extraCaches": [{"name": "mine", "env": "A=b"}]}, "spec.extraCaches[0].env", "like MY_CACHE_DIR"),
    ({"extraCaches": [{"name": "mine", "env": "TMPDIR"}]}, "spec.extraCaches[0].env", "the cache's own variable"),
    ({"key": {"ignore": ["GIT_SHA"]}}, "spec.key.ignore[0]", "like env:GIT_SHA"),
    ({"limits": {"podSize": "lots"}}, "spec.limits.podSize", "like 500Mi"),
    ({"limits": {"loadTimeout": "0s"}}, "spec.limits.loadTimeout", "more than zero"),
    ({"retention": {"maxAge": "a month"}}, "spec.retention.maxAge", "like 90s"),
    ({"agent": {"resources": {"limits": {"cpu": "fast"}}}}, "spec.agent.resources.limits.cpu", "250m"),
    ({"agent": {"env": [{"name": "COMPILECACHE_POD"}]}}, "spec.agent.env[0].name", "the operator's"),
    ({"agent": {"env": [{"name": "A", "valueFrom": {}}]}}, "spec.agent.env[0].valueFrom", "exactly one"),
    ({"agent": {"securityContext": {"privileged": True}}}, "spec.agent.securityContext.privileged", "no privilege"),
    ({"agent": {"securityContext": {"runAsUser": "me"}}}, "spec.agent.securityContext.runAsUser", "integer"),
    (
        {"agent": {"securityContext": {"runAsUser": 0, "runAsNonRoot": True}}},
        "spec.agent.securityContext",
        "contradicts",
    ),
    (
        {"agent": {"env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": 'metadata.labels["a"]'}}}]}},
        "spec.agent.env[0].valueFrom.fieldRef.fieldPath",
        "name a field",
    ),
    ({"name": "x" * 64}, "", "at most 63 characters"),
]


@pytest.mark.parametrize(("spec", "field", "fix"), WRONG, ids=[f"{field} {fix}" for _, field, fix in WRONG])
def test_a_wrong_one_is_refused_with_the_field_and_the_fix(cluster, spec, field, fix):
    with pytest.raises(CommandError) as refusal:
        cluster.create("compilecaches", "default", manifests.compile_cache(**spec), "?dryRun=All")
    assert f"{field}: " in str(refusal.value)
    assert fix in str(refusal.value)


def test_the_server_fills_in_the_defaults(cluster):
    spec = cluster.create("compilecaches", "default", manifests.compile_cache(), "?dryRun=All")["spec"]
    assert (spec["mode"], spec["limits"]) == ("ReadWrite", {"podSize": "20Gi", "loadTimeout": "2m"})
    assert spec["healing"] == "Auto"


@pytest.mark.parametrize("written", ["Off", "'Off'"])
def test_healing_is_switched_off_with_or_without_quotes(space, tmp_path, written):
    text = yaml.safe_dump(manifests.compile_cache(healing="MODE")).replace("MODE", written)
    (path := tmp_path / "cache.yaml").write_text(text)
    stored = yaml.safe_load(space.kubectl("apply", "--dry-run=server", "-o", "json", "-f", path).stdout)
    assert CompileCache.parse(stored).spec.healing in ("Off", False)
