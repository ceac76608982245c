"""The containers that a pod gets."""

import msgspec
from msgspec import Struct

from compilecache.api import names
from compilecache.injection.resources import Budget
from compilecache.keys.container import variables
from compilecache.protocol.pod_config import OperatorContact, PodConfig, config_text, config_variable
from compilecache.store.backends.address import is_built_in
from compilecache.support.objects import Object, append, cloned, listed, named
from compilecache.support.text import decoded

_LONGEST_PART = 32_000  # Characters, of up to four bytes each.


class Installation(Struct, frozen=True):
    """What the chart decides."""

    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    operator: OperatorContact | None = None
    defaults: Object | None = None  # The spec of a CompileCache that is made for an annotation.


def add_agents(pod: Object, installation: Installation, config: PodConfig, shared: Object, budget: Budget) -> None:
    """Adds the loader and the sidecar, after the user's own init containers. `shared` goes into both."""

    def agent(name: str, role: str, resources: Object) -> Object:
        return {
            "name": name,
            "image": installation.image,
            "imagePullPolicy": installation.pull_policy,
            "command": agent_command(role),
            "resources": resources,
            **cloned(shared),
        }

    loader, sidecar = agent(names.LOADER, "load", budget.loader), agent(names.SIDECAR, "sidecar", budget.sidecar)
    sidecar |= {"restartPolicy": "Always", "lifecycle": {"preStop": {"exec": {"command": agent_command("prestop")}}}}
    if installation.operator:
        for container in (loader, sidecar) if is_built_in(config.store) else (sidecar,):
            append(container, "env", {"name": names.OPERATOR_VARIABLE, "value": as_text(installation.operator)})
    append(pod["spec"], "initContainers", loader, sidecar)
    write_config(pod, config)
    present = listed(pod, "spec", "imagePullSecrets")
    append(pod["spec"], "imagePullSecrets", *({"name": s} for s in installation.pull_secrets if not named(present, s)))


def agents_of(pod: Object) -> list[Object]:
    return [c for c in listed(pod, "spec", "initContainers") if c.get("name") in (names.LOADER, names.SIDECAR)]


def write_config(pod: Object, config: PodConfig) -> None:
    text = as_text(config)
    parts = [text[start : start + _LONGEST_PART] for start in range(0, len(text), _LONGEST_PART)]
    for agent in agents_of(pod):
        others = [variable for variable in listed(agent, "env") if not variable["name"].startswith(config_variable(0))]
        agent["env"] = [{"name": config_variable(number), "value": part} for number, part in enumerate(parts)] + others


def config_of(pod: Object) -> PodConfig | None:
    """Returns the config that a pod was given, or None unless it is injected."""
    return decoded(config_text(variables(named(agents_of(pod), names.LOADER))), PodConfig)


def as_text(value: Struct) -> str:
    """Returns JSON for a variable, with each $ escaped. The kubelet would expand $(NAME) in a user's text."""
    return msgspec.json.encode(value).decode().replace("$", "\\u0024")


def agent_command(*arguments: str, module: str = "compilecache.agent") -> list[str]:
    return ["python", "-I", "-m", module, *arguments]  # -I: other webhooks set PYTHONPATH everywhere.
