"""Init containers that run the model's own image, as its user: one copies its caches, and one prepares for bytecode."""

from compilecache.api import names
from compilecache.api.spec import Seed
from compilecache.frameworks import bytecode_stubs
from compilecache.support.objects import Object, cloned, listed

# The loader, which may be another user, takes it from there. Whatever fails, it ends with 0.
_COPY = """
staging=$1 room=$2
shift 2
[ -d "$staging" ] && exit 0
rm -rf "$staging.part"
while [ $# -gt 1 ]; do
  size=`du -sk "$1/."` && size=${size%%[!0-9]*} && [ "$size" -le "$room" ] && room=$((room - size)) &&
    mkdir -p "$staging.part/$2" && { cp -RPp "$1/." "$staging.part/$2" || rm -rf "$staging.part/$2"; }
  shift 2
done
chmod -R a+rwX "$staging.part" && mv "$staging.part" "$staging"
exit 0
"""
_OF_THE_MODEL = ("image", "imagePullPolicy", "securityContext")
_NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}  # Images set it to "all".


def seed_container(
    model: Object, seeds: tuple[Seed, ...], size_cap: int, root_mount: Object, resources: Object
) -> Object:
    pairs = [path for seed in seeds for path in (seed.source, seed.to)]
    command = ["sh", "-c", _COPY, "-", f"{names.ROOT}/{names.SEED_FOLDER}", str(size_cap >> 10), *pairs]
    own = {"name": names.SEEDER, "command": command, "env": [_NO_GPUS], "volumeMounts": [root_mount]}
    return _like(model, _OF_THE_MODEL, own | {"resources": resources})


def bytecode_container(model: Object, resources: Object) -> Object:
    """Returns the container that writes the stubs.

    It has the model's variables and volumes, to find the same modules.
    """
    env = [variable for variable in listed(model, "env") if variable["name"] != _NO_GPUS["name"]]
    command = bytecode_stubs.command(str(next(iter(listed(model, "command")), "")))
    own = {"name": names.BYTECODE_STUBS, "command": command, "env": [*env, _NO_GPUS], "resources": resources}
    return _like(model, (*_OF_THE_MODEL, "workingDir", "envFrom", "volumeMounts"), own)


def follow_the_model(pod: Object, model: Object) -> None:
    """Gives these containers the model's image and user again, after another webhook has changed them."""
    for container in listed(pod, "spec", "initContainers"):
        if container.get("name") in (names.SEEDER, names.BYTECODE_STUBS):
            container |= _like(model, _OF_THE_MODEL, {})


def _like(model: Object, fields: tuple[str, ...], own: Object) -> Object:
    return cloned({field: model[field] for field in fields if model.get(field)} | own)
