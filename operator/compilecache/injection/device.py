"""What a pod's spec says of its accelerator, where the node does not show which one it gets."""

import re

from compilecache.keys.container import accelerators
from compilecache.support.objects import Object, by_name, dig, listed, mapped

_PLAIN_RUNTIME = re.compile(r"(nvidia(-cdi|-legacy)?|runc|crun|amd|habana|neuron)?")
_PARTITION = re.compile(r"\b(mig|grid)\b|vgpu|(gpu|compute|memory)-partition", re.I)
_REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")


def device_of(pod: Object, model: Object, generated_claims: list[str]) -> list[object]:
    """Returns the parts of the spec that choose the accelerator, where the node would not show it.

    A sandbox hides the device, so everything that picks the node counts. With a GPU partition the node shows only the
    whole GPU, so the selectors that name the partition count.
    """
    if not accelerators(model):
        return []
    terms = [rule for term in listed(pod, "spec", *_REQUIRED_AFFINITY) for rule in listed(term, "matchExpressions")]
    choices: list[object] = [*sorted(mapped(pod, "spec", "nodeSelector").items()), *terms]
    runtime = dig(pod, "spec", "runtimeClassName") or ""
    if _PLAIN_RUNTIME.fullmatch(runtime):
        choices = [choice for choice in choices if _PARTITION.search(str(choice))]
    else:
        choices += [runtime, dig(pod, "spec", "nodeName"), listed(pod, "spec", "tolerations")]
    claims = by_name(listed(pod, "spec", "resourceClaims"))
    for use in listed(model, "resources", "claims"):
        claim = {} if use["name"] in generated_claims else claims.get(use["name"], {})
        choices.append([claim.get("resourceClaimTemplateName"), claim.get("resourceClaimName"), use.get("request")])
    return choices
