"""Recognises a command that installs or clones code, which no key can then cover."""

import re

from compilecache.keys.harmless import is_checked_engine

_OPTIONS = r"(?:\s+-\S+(?:\s+[^-\s]\S*)?){0,4}"
_INSTALLS = re.compile(
    rf"\b(?:pip[\d.x]*|conda|(?:micro)?mamba|poetry|pdm|pipenv|pixi|uv|apt|apt-get|apk|dnf|microdnf|yum){_OPTIONS}"
    r"\s+(?:install|sync|add|upgrade|create|env\s+(?:create|update))\b"
    rf"|\bgit{_OPTIONS}\s+(?:clone|pull|fetch|submodule)\b"
    r"|\bgh\s+repo\s+clone\b|\buvx\b|\bpipx\s+run\b|\buv\s+run\s+--with|\bsetup\.py\s+(?:install|develop)\b"
)
_DOWNLOADS = re.compile(r"\b(?:curl|wget|gsutil|rclone|azcopy|s5cmd|aws\s+s3|gcloud\s+storage)\s")
_CODE = re.compile(r"\.(?:py|sh|whl|so)\b|\|\s*(?:sh|bash|python[\d.]*)\b")
_MANY_FILES = re.compile(r"\.(?:zip|tar|tgz)\b|\|\s*tar\b|\s(?:r?sync|copy|-[rR]|--recursive)(?:\s|$)")
_NAMES_DATA = re.compile(r"/(?:data|datasets?|weights|checkpoints?|models)(?:\.[\w.]+|/)?[\"']?(?:\s|$)")
_SHELL_SCRIPT = re.compile(r"(?<![\w.-])[\w.-]+\.sh\b")


def fetches_code(script: str) -> bool:
    """Whether a command or a shell script brings in code.

    An archive or a folder may hold some. It is taken for data if it is named so, or if an engine serves it.
    """
    lines = (line for line in script.replace("\\\n", " ").splitlines() if not line.lstrip().startswith("#"))
    commands = [command for line in lines for command in re.split(r";|&&|\|\|", line)]
    downloads = list(filter(_DOWNLOADS.search, commands))
    if any(map(_INSTALLS.search, commands)) or any(map(_CODE.search, downloads)):
        return True
    may_be_code = any(_MANY_FILES.search(command) and not _NAMES_DATA.search(command) for command in downloads)
    return may_be_code and not is_checked_engine("", [script], [])


def shell_scripts(command: str) -> set[str]:
    """Returns the file names of the shell scripts that a command names."""
    return set(_SHELL_SCRIPT.findall(command))
