"""Policies and webhooks of other software, for one namespace."""

from contextlib import contextmanager

from hack.testbed import manifests
from hack.testbed.cluster import CommandError, eventually
from hack.testbed.space import PROGRAMS

POD_CREATION = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}


def admitted(space, spec=None):
    return space.cluster.create("pods", space.name, manifests.pod("probe", spec or space.stand_in()), "?dryRun=All")


def only_in(space):
    return {"matchLabels": {"kubernetes.io/metadata.name": space.name}}


def start_neighbour(space, *pods):
    """Returns what a client needs to reach programs/neighbour.py."""
    arguments = [(PROGRAMS / "neighbour.py").read_text(), f"neighbour.{space.name}.svc", space.name, *pods]
    container = {"image": space.cluster.operator_image, "command": ["python", "-c", *arguments]}
    ports = [{"port": 443, "targetPort": 8443}]
    space.apply(manifests.core("Service", "neighbour", {"selector": {"app": "neighbour"}, "ports": ports}))
    _, [authority] = space.start("neighbour", space.stand_in(container), cache=None)
    return {"service": {"namespace": space.name, "name": "neighbour"}, "caBundle": authority}


@contextmanager
def later_webhook(space, path):
    """It runs after ours. Yields a function that changes its fields."""
    cluster, name, client = space.cluster, f"zz-{space.name}", start_neighbour(space)
    client["service"]["path"] = path
    webhook = {"name": "later.example.com", "clientConfig": client, "rules": [POD_CREATION]}
    webhook |= {"namespaceSelector": only_in(space), "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    cluster.create("mutatingwebhookconfigurations", "", {"metadata": {"name": name}, "webhooks": [webhook]})
    try:
        yield lambda **fields: cluster.patch(
            "mutatingwebhookconfigurations", "", name, {"webhooks": [webhook | fields]}
        )
    finally:
        cluster.delete("mutatingwebhookconfigurations", name=name)


@contextmanager
def policy(space, for_every_container):
    """Holds each container `c` of every pod to a CEL expression, from before the block. Yields the policy's name."""
    cluster, metadata = space.cluster, {"name": f"policy-{space.name}"}
    containers = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
    checks = [f"{containers}.all(c, {for_every_container})", "object.spec.containers[0].name != 'canary'"]
    spec = {"matchConstraints": {"resourceRules": [POD_CREATION]}, "validations": [{"expression": c} for c in checks]}
    binding = {"policyName": metadata["name"], "validationActions": ["Deny"]}
    binding["matchResources"] = {"namespaceSelector": only_in(space)}

    def is_in_force():
        try:
            return not admitted(space, space.stand_in({"name": "canary"}))
        except CommandError as error:
            return metadata["name"] in str(error)

    cluster.create("validatingadmissionpolicies", "", {"metadata": metadata, "spec": spec})
    cluster.create("validatingadmissionpolicybindings", "", {"metadata": metadata, "spec": binding})
    try:
        eventually(is_in_force)
        yield metadata["name"]
    finally:
        for plural in ("validatingadmissionpolicybindings", "validatingadmissionpolicies"):
            cluster.delete(plural, name=metadata["name"])
