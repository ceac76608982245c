"""Applies the controllers' declarations to one pod."""

import fnmatch
import re
from functools import lru_cache

from compilecache.keys.container import field_read_by, variables
from compilecache.keys.controllers import CONTROLLERS, LWS, POD_INDEX
from compilecache.keys.key import hashed
from compilecache.support.objects import Object, dig, listed, mapped
from compilecache.support.text import decoded

_ADDRESS = re.compile("|".join(controller.address for controller in CONTROLLERS if controller.address))
_INDEXES = {variable: label for controller in CONTROLLERS for variable, label in controller.indexes.items()}
_COMMENT = re.compile(r"(^|\s)#.*")
_HOST_NAME = r"(\$\{?\w*(HOST|POD)_?NAME\b|(\$\(|`)\s*hostname\b(?! -[iI]))"
_HOST_NAME_ALIAS = re.compile(rf"\b(\w+)=\"?{_HOST_NAME}[)}}`\"]*(?=[\s;&]|$)")
_TEXT_TOOL = r"\b(cut|sed|awk|grep|rev|tr|expr)\b"
# How a script takes a StatefulSet's ordinal off its host's or its pod's name, or compares that name.
_ORDINAL = re.compile(
    r"\$\{\w*(HOST|POD)_?NAME(#|/|:[ (\d])"
    rf"|(\[ |\btest |\bcase |{_TEXT_TOOL})[^\n;]{{0,60}}{_HOST_NAME}"
    rf"|({_HOST_NAME}|\bhostname\b(?! -[iI]))[^\n;|]{{0,40}}\|\s*{_TEXT_TOOL}"
)


class Generated:
    def __init__(self, pod: Object, containers: list[Object]) -> None:
        """`containers` are those whose specs count, the model's first."""
        self._labels = mapped(pod, "metadata", "labels")
        self._marks = {"": ""} | mapped(pod, "metadata", "annotations") | self._labels
        signs = [f"{name}={value}" for name, value in self._labels.items()]
        signs += [f"env:{name}" for name in variables(containers[0])]
        self._controllers = [
            each
            for each in CONTROLLERS
            if each.only_with in self._marks
            if not each.confirmed_by or any(_matches(each.confirmed_by, sign) for sign in signs)
        ]
        self._patterns: dict[str, str] = {}
        self._used: dict[str, bool] = {}
        self._variables = [variable for container in containers for variable in listed(container, "env")]
        texts = [variable.get("value", "") for variable in self._variables]
        for container in containers:
            texts += [*listed(container, "command"), *listed(container, "args")]
            texts += [mount.get("subPathExpr", "") for mount in listed(container, "volumeMounts")]
        self._text = _COMMENT.sub("", "\n".join(map(str, texts)))

    def has(self, kind: str, name: str) -> bool:
        """Whether a controller generates this name. `kind` is a field of Controller."""
        return _matches(self.patterns(kind), name)

    def patterns(self, kind: str) -> str:
        if kind not in self._patterns:
            own = (getattr(each, kind).replace("{}", str(self._marks[each.only_with])) for each in self._controllers)
            self._patterns[kind] = " ".join(own)
        return self._patterns[kind]

    def reduced(self, factor: str, text: str) -> str:
        """Returns what counts of a variable's or a flag's value."""
        for paths in (each.documents[factor] for each in self._controllers if factor in each.documents):
            if document := decoded(text, Object):
                return hashed([_parts(document, path.split(".")) for path in paths.split()])
        return _ADDRESS.sub("", text)

    def rank_and_size(self, model: Object) -> tuple[str, int]:
        """Returns a rank that no label shows, and the group's size if the controller gives it. Else "" and 0."""
        given = variables(model) | self._labels
        for controller in self._controllers:
            if (size := given.get(controller.size) or "").isdecimal() and 1 < int(size[:7]) < 1_000_000:
                rank = given.get(controller.rank_variable)
                return f"{controller.rank_variable}={rank}" if rank else "", int(size)
        return "", 0

    def has_variable(self, name: str) -> bool:
        is_idle_index = name in _INDEXES and name != "HOSTNAME" and not self._uses(name)
        return is_idle_index or self.has("variables", name)

    @property
    def index_labels(self) -> list[str]:
        """The labels of those of the pod's indexes that are ranks."""
        own = (variable for variable in self._variables if variable["name"] not in _INDEXES)
        read = {field_read_by(mapped(variable, "valueFrom"))[1] for variable in own}
        return [
            label
            for controller in self._controllers
            for variable, label in controller.indexes.items()
            # In a LeaderWorkerSet that is the group's index.
            if not (label == POD_INDEX and f"{LWS}/name" in self._labels)
            if label in read
            or self._uses(variable)
            or _matches(controller.ranked_if[1], self._labels.get(controller.ranked_if[0], ""))
        ]

    def _uses(self, index: str) -> bool:
        if index not in self._used:
            self._used[index] = self._search_for(index)
        return self._used[index]

    def _search_for(self, index: str) -> bool:
        if _INDEXES[index] != POD_INDEX:
            return bool(re.search(rf"\b{index}\b", self._text))
        aliases = {alias[1] for alias in _HOST_NAME_ALIAS.finditer(self._text)}
        text = re.sub(r"(\$\{?)(\w+)", lambda use: f"{use[1]}HOSTNAME" if use[2] in aliases else use[0], self._text)
        return bool(_ORDINAL.search(text))


def _parts(value: object, path: list[str]) -> object:
    """Follows a path in JSON. In a list, it follows the rest in each item."""
    if path and isinstance(value, list):
        return [_parts(item, path) for item in value]
    return _parts(dig(value, path[0]), path[1:]) if path else value


def _matches(patterns: str, name: str) -> bool:
    return bool(_compiled(patterns).match(name))


@lru_cache
def _compiled(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())) or "(?!)")
