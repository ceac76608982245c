"""Recognises a command that installs or clones code, which no key can then cover."""

import re

_OPTIONS = r"(?:\s+-\S+(?:\s+[^-\s]\S*)?){0,4}"
_INSTALLS = re.compile(
    rf"\b(?:pip[\d.x]*|conda|(?:micro)?mamba|poetry|pdm|pipenv|pixi|uv|apt|apt-get|apk|dnf|microdnf|yum){_OPTIONS}"
    r"\s+(?:install|sync|add|upgrade|create|env\s+(?:create|update))\b"
    rf"|\bgit{_OPTIONS}\s+(?:clone|pull|fetch|submodule)\b"
    r"|\buvx\b|\bpipx\s+run\b|\buv\s+run\s+--with|\bsetup\.py\s+(?:install|develop)\b"
)
_DOWNLOADS = re.compile(r"\b(?:curl|wget|gsutil|rclone|azcopy|s5cmd|aws\s+s3|gcloud\s+storage)\s")
_CODE = re.compile(r"\.(?:py|sh|whl|so|zip|tar|tgz)\b|\|\s*(?:sh|bash|python[\d.]*|tar)\b")


def fetches_code(script: str) -> bool:
    """Whether a command or a shell script brings in code. A download of anything else, such as weights, does not."""
    lines = (line for line in script.replace("\\\n", " ").splitlines() if not line.lstrip().startswith("#"))
    commands = (command for line in lines for command in re.split(r";|&&|\|\|", line))
    return any(
        _INSTALLS.search(command) or (_DOWNLOADS.search(command) and _CODE.search(command)) for command in commands
    )
