"""Applies the controllers' declarations to one pod."""

import fnmatch
import re
from functools import lru_cache

from compilecache.cache.controllers import CONTROLLERS, POD_INDEX
from compilecache.injection.model import field_read_by
from compilecache.support.objects import Object, listed, mapped

_ADDRESS = re.compile("|".join(controller.address for controller in CONTROLLERS if controller.address))
_INDEXES = {variable: label for controller in CONTROLLERS for variable, label in controller.indexes.items()}
# How a script takes a StatefulSet's ordinal off its host's or its pod's name.
_ORDINAL = r"\$\{\w*(HOST|POD)_?NAME##|\b(hostname|HOSTNAME|POD_NAME)\b[^\n;]{0,40}(\||=~)"


class Generated:
    def __init__(self, pod: Object, model: Object) -> None:
        self._labels = mapped(pod, "metadata", "labels")
        self._marks = {"": ""} | mapped(pod, "metadata", "annotations") | self._labels
        self._controllers = [controller for controller in CONTROLLERS if controller.only_with in self._marks]
        self._patterns: dict[str, str] = {}
        self._variables = listed(model, "env")
        values = [variable.get("value", "") for variable in self._variables]
        self._text = "\n".join(map(str, [*listed(model, "command"), *listed(model, "args"), *values]))

    def has(self, kind: str, name: str) -> bool:
        """`kind` is a field of Controller."""
        if kind not in self._patterns:
            own = (getattr(each, kind).replace("{}", str(self._marks[each.only_with])) for each in self._controllers)
            self._patterns[kind] = " ".join(own)
        return _matches(self._patterns[kind], name)

    def has_variable(self, name: str) -> bool:
        is_idle_index = name in _INDEXES and name != "HOSTNAME" and not self._uses(name)
        return is_idle_index or self.has("variables", name)

    @property
    def index_labels(self) -> list[str]:
        """Those of the pod's indexes that are ranks."""
        own = (variable for variable in self._variables if variable["name"] not in _INDEXES)
        read = {field_read_by(mapped(variable, "valueFrom"))[1] for variable in own}
        return [
            label
            for controller in self._controllers
            for variable, label in controller.indexes.items()
            if label in read
            or self._uses(variable)
            or _matches(controller.ranked_if[1], self._labels.get(controller.ranked_if[0], ""))
        ]

    def _uses(self, index: str) -> bool:
        return bool(re.search(_ORDINAL if _INDEXES[index] == POD_INDEX else rf"\b{index}\b", self._text))


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _matches(patterns: str, name: str) -> bool:
    return bool(_compiled(patterns).match(name))


@lru_cache
def _compiled(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())) or "(?!)")
