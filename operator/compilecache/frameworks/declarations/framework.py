"""How a framework is declared."""

import re
from collections.abc import Mapping

from msgspec import Struct

from compilecache.frameworks.layout import Layout, Reuse

SAME_IMAGE, ANY_IMAGE = Reuse.SAME_IMAGE, Reuse.ANY_IMAGE
RENAMED = "It has been renamed into place"


class DocsRow(Struct, frozen=True):
    """A framework's row in docs/frameworks.md."""

    unit: str = ""
    whole: str = ""
    inherited: str = ""
    checked: str = ""


class Framework(Struct, frozen=True):
    name: str
    folders: Mapping[str, str]  # Variable -> the folder that it names, relative to the framework's own.
    layout: Layout = Layout()
    docs: DocsRow = DocsRow()
    settings: Mapping[str, str] = {}  # Variables that make the cache more useful, but that it can do without.
    overrides: Mapping[str, str] = {}  # Variables that it needs, whatever the process had.
    value: str = "{dir}"  # What a variable holds around its folder.
    not_for: str = ""  # A regex for the images and commands that its variables would harm.
    off_because: str = ""  # If set, it is used only when it is asked for, or for what `safe_for` matches.
    safe_for: str = ""
    defaults: tuple[str, ...] = ()  # Where it keeps its cache without our variables.

    def harms(self, program: str) -> bool:
        return bool(self.not_for and re.search(self.not_for, program, re.I))

    def is_on_by_default(self, program: str) -> bool:
        return not self.off_because or bool(self.safe_for and re.search(self.safe_for, program, re.I))

    def variables(self, root: str) -> dict[str, str]:
        paths = {name: f"{root}/{self.name}/{folder}".rstrip("/") for name, folder in self.folders.items()}
        return {name: self.value.replace("{dir}", path) for name, path in paths.items()}
