"""The agent must read what the model writes, and may have no privilege that the model lacks."""

from compilecache.support.objects import Object, dig, listed, mapped


def model_uid(pod: Object, model: Object) -> int | None:
    """None if only the image says."""
    uid: int | None = _effective(pod, model, "runAsUser")
    return uid


def security_context(pod: Object, model: Object) -> Object:
    own = mapped(model, "securityContext")
    context: Object = {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        **{name: own[name] for name in ("runAsUser", "runAsGroup", "seLinuxOptions") if own.get(name) is not None},
    }
    if not dig(pod, "spec", "securityContext", "seccompProfile"):
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    if _effective(pod, model, "runAsNonRoot"):
        context["runAsNonRoot"] = True  # With no uid given, the agent runs as its own image's user.
    elif not model_uid(pod, model):
        # The model may be root, or any user of its image. Only root can read the files of either.
        context |= {"runAsUser": 0, "runAsNonRoot": False}
        if _may_override_permissions(own):
            context["capabilities"]["add"] = ["DAC_OVERRIDE"]
    return context


def _effective(pod: Object, model: Object, name: str) -> int | None:
    own: int | None = dig(model, "securityContext", name)
    return dig(pod, "spec", "securityContext", name) if own is None else own


def _may_override_permissions(context: Object) -> bool:
    added, dropped = (
        not {"ALL", "DAC_OVERRIDE"}.isdisjoint(
            c.upper().removeprefix("CAP_") for c in listed(context, "capabilities", way)
        )
        for way in ("add", "drop")
    )
    return added or not dropped or bool(context.get("privileged"))
