"""Whether the webhook answers, and the namespace admits what it adds. These are dry runs, and create nothing."""

from collections.abc import Iterator

from compilecache.api import names
from compilecache.api.remedies import REMEDIES
from compilecache.api.resource import CompileCache
from compilecache.api.status import Reason
from compilecache.cli.doctor.checks import Check, failed, passed, skipped
from compilecache.cli.kubectl import Kubectl, KubectlError
from compilecache.injection.containers import config_of
from compilecache.support.objects import Object, cloned, mapped

_NAME = "compilecache-doctor"
_AMOUNTS = {"cpu": "500m", "memory": "256Mi", "ephemeral-storage": "1Gi"}
_LOCKED_DOWN = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# The agent's user and resources follow the model's, so a policy may admit one of these and refuse another.
_MODELS: dict[str, Object] = {
    "a plain pod": {},
    "a pod with resources": {"resources": {"limits": _AMOUNTS}},
    "a non-root pod": {"securityContext": _LOCKED_DOWN},
    "a non-root pod with resources": {"securityContext": _LOCKED_DOWN, "resources": {"limits": _AMOUNTS}},
}
_UNREACHED = (
    "Let the API server reach the operator's pods on webhook.port (9443). Private GKE needs webhook.port=10250 or a "
    "firewall rule, and EKS with an overlay network hostNetwork=true. Check that the operator's pods are Ready."
)
_NO_POD = "Check your right to create pods. Give what the namespace demands with --label and --service-account."


class Admissions:
    def __init__(self, kubectl: Kubectl, cache: CompileCache, service_account: str, labels: dict[str, str]) -> None:
        self._kubectl = kubectl
        self._cache = cache
        self._service_account = service_account
        self._labels = {"app.kubernetes.io/name": _NAME} | labels
        self.admitted: tuple[Object, Object] | None = None  # A pod as we wrote it, and as it came out injected.

    def checks(self) -> Iterator[Check]:
        answers, refusals, causes = dict[str, Object](), dict[str, str](), []
        for title, model in _MODELS.items():
            try:
                self._kubectl.create(pod := self._pod(model), "--dry-run=server")
            except KubectlError as error:  # No model of that kind could run here anyway.
                causes.append(str(error))
                continue
            try:
                answers[title] = self._annotated(pod)
            except KubectlError as error:
                refusals[title] = str(error)
                continue
            if names.CACHE not in mapped(answers[title], "metadata", "labels"):
                yield failed("webhook", "the API server admitted an annotated pod without its answer", _UNREACHED)
                yield skipped("policies", "it needs the webhook")
                return
            if config_of(answers[title]):
                self.admitted = self.admitted or (pod, answers[title])
        if not (answers or refusals):
            yield failed("webhook", f"no pod of ours is admitted, even without a cache: {causes[-1]}", _NO_POD)
            yield skipped("policies", "it needs a pod that is admitted")
            return
        yield passed("webhook", "the API server reaches it")
        yield _verdict(answers, refusals)

    def _annotated(self, pod: Object) -> Object:
        (pod := cloned(pod))["metadata"]["annotations"] = {names.CACHE: self._cache.metadata.name}
        return self._kubectl.create(pod, "--dry-run=server")

    def _pod(self, model: Object) -> Object:
        # It never passes its probe, so that no Service that its labels match sends it requests.
        own = {"name": "model", "image": self._cache.status.agent_image, "readinessProbe": {"tcpSocket": {"port": 1}}}
        spec = {"containers": [own | model], "restartPolicy": "Never", "serviceAccountName": self._service_account}
        metadata = {"generateName": f"{_NAME}-", "labels": self._labels}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _verdict(answers: dict[str, Object], refusals: dict[str, str]) -> Check:
    for title, refusal in refusals.items():
        return failed("policies", f"{title} is refused once it is injected: {refusal}", REMEDIES[Reason.POLICY_REFUSED])
    for title, answer in answers.items():
        if reason := mapped(answer, "metadata", "labels").get(names.NOT_INJECTED):
            cause = mapped(answer, "metadata", "annotations").get(names.NOT_INJECTED)
            return failed("policies", f"{title} goes without a cache ({reason}): {cause}", REMEDIES.get(reason, ""))
    return passed("policies", f"they admit an injected pod (tried: {', '.join(answers)})")
