"""The model's variables. They move its compilers' caches, and must change nothing else."""

import re
from fnmatch import fnmatchcase
from posixpath import normpath

from compilecache.api import names
from compilecache.api.spec import Spec
from compilecache.frameworks.declarations import FRAMEWORKS, Framework, chosen
from compilecache.frameworks.environment import Environment, environment
from compilecache.keys.container import variables
from compilecache.support.objects import Object, listed, mapped

_HAS_A_WORKING_FOLDER = re.compile(r"vllm/vllm-openai|lmsysorg/sglang")  # The engines' own images.
_GOES_TO_THE_TOP = re.compile(r"""\b(cd|pushd|chdir)[\s(]+["']?(/|\.\./?)(?![\w.$])""")
_MPI_WORKER = {"training.kubeflow.org/operator-name": "mpi-operator", "training.kubeflow.org/job-role": "worker"}
_USUAL_HOME = re.compile(r"^(/root|/home/[^/]+)(?=/|$)")


def planned(pod: Object, model: Object, spec: Spec) -> Environment:
    command = " ".join(map(str, [model.get("image"), *listed(model, "command"), *listed(model, "args")]))
    if not listed(model, "command") and mapped(pod, "metadata", "labels").items() >= _MPI_WORKER.items():
        command += " sshd -D"  # Its image's entry point, as a rule.
    extras = [Framework(extra.name, {extra.env: ""}, value=extra.value) for extra in spec.extra_caches]
    own_names, own_variables = ({getattr(extra, part) for extra in spec.extra_caches} for part in ("name", "env"))
    known = chosen(spec.frameworks, command, spec.bytecode and can_keep_bytecode(model))
    replaced = own_names | {each.name for each in known if each.folders and each.folders.keys() <= own_variables}
    frameworks = [each for each in known if each.name not in replaced] + extras
    return environment(names.ROOT, frameworks, variables(model), command=command, override=spec.override_env)


def can_keep_bytecode(model: Object) -> bool:
    """Whether it is known to work elsewhere than in /. There, a prefix makes Python fail to import a module of /."""
    if _GOES_TO_THE_TOP.search(" ".join(map(str, listed(model, "command") + listed(model, "args")))):
        return False
    if folder := model.get("workingDir"):
        return bool(normpath(folder).strip("/."))
    return bool(_HAS_A_WORKING_FOLDER.search(model.get("image") or ""))


def set_variables(model: Object, wanted: dict[str, str]) -> None:
    """Sets our variables. They come last, except those that the user's refer to: $(NAME) must follow NAME."""
    own = listed(model, "env")
    for variable in own:
        if variable["name"] in wanted:
            variable.pop("valueFrom", None)
            variable["value"] = wanted[variable["name"]]
    present, values = variables(model), "\n".join(str(variable.get("value")) for variable in own)
    added = [{"name": name, "value": value} for name, value in wanted.items() if name not in present]
    first = [variable for variable in added if f"$({variable['name']})" in values]
    if added:
        model["env"] = [*first, *own, *(variable for variable in added if variable not in first)]


def hidden_mounts(pod: Object, model: Object, plan: Environment) -> tuple[str, ...]:
    """Returns the paths of the lasting volumes in which a framework would keep its cache, but for our variables."""
    moved = (framework for framework in FRAMEWORKS.values() if framework.folders.keys() <= plan.variables.keys())
    defaults = [folder for framework in moved for folder in framework.defaults]
    lasting = {volume["name"] for volume in listed(pod, "spec", "volumes") if _may_hold_a_cache(volume)}
    paths = (mount["mountPath"] for mount in listed(model, "volumeMounts") if mount["name"] in lasting)
    own = variables(model)
    return tuple(path for path in paths if any(_overlap(_from_home(path, own), folder) for folder in defaults))


def _may_hold_a_cache(volume: Object) -> bool:
    return volume.keys().isdisjoint(("emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"))


def _from_home(path: str, own: dict[str, str | None]) -> str:
    for name, short in (("XDG_CACHE_HOME", "~/.cache"), ("HOME", "~")):
        if (folder := (own.get(name) or "").rstrip("/")) and f"{path}/".startswith(f"{folder}/"):
            return short + path.removeprefix(folder)
    return _USUAL_HOME.sub("~", path)


def _overlap(path: str, pattern: str) -> bool:
    """Whether either folder lies in the other."""
    pairs = zip(path.rstrip("/").split("/"), pattern.split("/"), strict=False)
    return all(fnmatchcase(part, wanted) for part, wanted in pairs)
