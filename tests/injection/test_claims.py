import pytest

from compilecache.api.resource import CompileCache
from compilecache.injection.claims import claim_problem
from compilecache.kube.kinds import Claim
from compilecache.support.objects import timestamp

NOW = 1e9


def judge(modes="ReadWriteMany", phase="Bound", age=0, binds_on_use=False, mode="ReadWrite", deleted=None, kind=None):
    spec = {"mode": mode, "storage": {"claimName": "c", "singleNode": modes.endswith("Pod")}}
    claim = {
        "metadata": {"creationTimestamp": timestamp(NOW - age), "deletionTimestamp": deleted},
        "spec": {"accessModes": [modes], "volumeMode": kind},
        "status": {"phase": phase},
    }
    problem = claim_problem(
        CompileCache.parse({"metadata": {"name": "n"}, "spec": spec}), Claim.parse(claim), binds_on_use, NOW
    )
    return problem and problem.reason


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"phase": "Pending"}, None),
        ({"phase": "Pending", "age": 200}, None),
        ({"phase": "Pending", "age": 600}, "ClaimUnbound"),
        ({"phase": "Pending", "age": 600, "binds_on_use": True}, None),
        ({"phase": "Lost"}, "ClaimUnbound"),
        ({"deleted": timestamp(NOW)}, "ClaimNotFound"),
        ({"kind": "Block"}, "ClaimNotShareable"),
        ({"modes": "ReadWriteOncePod"}, "ClaimNotShareable"),
        ({"modes": "ReadOnlyMany"}, "ClaimNotShareable"),
        ({"modes": "ReadOnlyMany", "mode": "ReadOnly"}, None),
    ],
)
def test_only_a_claim_that_could_strand_a_pod_is_declined(claim, reason):
    assert judge(**claim) == reason
