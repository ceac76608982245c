"""The agent must read what the model writes, and may have no privilege that the model lacks."""

from compilecache.support.objects import Object, dig, listed, mapped

USER_FIELDS = ("runAsUser", "runAsGroup", "runAsNonRoot", "capabilities")  # Those that follow from the model's user.
_IMAGE_USER = 65532
_ON_OPENSHIFT = "openshift.io/scc"
# What container runtimes grant by default, but for DAC_OVERRIDE.
_OTHER_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


def user_of(pod: Object, context: Object) -> tuple[int | None, bool]:
    """Returns a container's runAsUser, which is None if only its image says, and its runAsNonRoot."""
    uid, non_root = (
        dig(pod, "spec", "securityContext", name) if context.get(name) is None else context[name]
        for name in ("runAsUser", "runAsNonRoot")
    )
    return uid, bool(non_root)


def may_differ_in_uid(pod: Object, model: Object, agent_context: Object) -> bool:
    uid, _ = user_of(pod, mapped(model, "securityContext"))
    return uid is None or uid != user_of(pod, agent_context)[0]


def security_context(pod: Object, model: Object, given: Object) -> Object:
    """Returns the agent's security context. `given` is the CompileCache's agent.securityContext."""
    own = mapped(model, "securityContext") | given
    # OpenShift's anyuid allows no seccomp profile and no added capability. Where it wants a profile, it sets the pod's.
    on_openshift = _ON_OPENSHIFT in mapped(pod, "metadata", "annotations")
    context: Object = {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        **{name: own[name] for name in ("runAsUser", "runAsGroup", "seLinuxOptions") if own.get(name) is not None},
    }
    if not (dig(pod, "spec", "securityContext", "seccompProfile") or (on_openshift and not own.get("seccompProfile"))):
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    uid, non_root = user_of(pod, own)
    if non_root and given.get("runAsUser") != 0:
        context["runAsNonRoot"] = True  # With no uid given, the agent runs as its own image's user.
        context |= {"runAsUser": _IMAGE_USER} if uid == 0 else {}
    elif not uid:
        # The model may be root, or any user of its image. Only root can read the files of either.
        context |= {"runAsUser": 0, "runAsNonRoot": False}
        if _may_override_permissions(own):
            kept = {"drop": list(_OTHER_CAPABILITIES)} if on_openshift else {"drop": ["ALL"], "add": ["DAC_OVERRIDE"]}
            context["capabilities"] = kept
    return context | given


def _may_override_permissions(context: Object) -> bool:
    added, dropped = (
        not {"ALL", "DAC_OVERRIDE"}.isdisjoint(
            c.upper().removeprefix("CAP_") for c in listed(context, "capabilities", way)
        )
        for way in ("add", "drop")
    )
    return added or not dropped or bool(context.get("privileged"))
