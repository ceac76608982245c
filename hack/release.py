"""What `make release` does beside building the images. It needs only Python's own library.

python -m hack.release check BUILDER                        fails if a program is missing, before anything is pushed
python -m hack.release publish REGISTRY VERSION PLATFORMS   pushes the chart, and fills dist/
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
NAMESPACE = "compilecache-system"
PARTS = ("agent", "operator")


def run(*command: object) -> bytes:
    env = os.environ | {"SYFT_CHECK_FOR_APP_UPDATE": "false"}
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True, env=env).stdout


def check(builder: str) -> None:
    if missing := [program for program in (builder, "helm", "skopeo", "syft") if not shutil.which(program)]:
        sys.exit(f"a release needs {', '.join(missing)}")
    if f"\nversion: {version_of_the_source()}\n" not in (REPOSITORY / "charts/compilecache/Chart.yaml").read_text():
        sys.exit("the chart has another version than pyproject.toml; run `make generate`")


def publish(registry: str, version: str, platforms: str) -> None:
    registry = registry.rstrip("/")
    digests = {part: digest_of(f"{registry}/compilecache-{part}:{version}") for part in PARTS}
    with tempfile.TemporaryDirectory() as folder:
        (files := Path(folder, "files")).mkdir()
        run("helm", "package", pinned_chart(Path(folder), registry, digests), "--destination", files)
        chart = files / f"compilecache-{version}.tgz"
        (files / "install.yaml").write_bytes(manifests_of(chart))
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", files, REPOSITORY)
        for part, digest in digests.items():
            for platform in platforms.split(","):
                sbom = files / f"compilecache-{part}-{platform.partition('/')[2].replace('/', '')}.spdx.json"
                image = f"registry:{registry}/compilecache-{part}@{digest}"
                run("syft", "--quiet", image, "--platform", platform, "--output", f"spdx-json={sbom}")
        (files / "SHA256SUMS").write_text(checksums_of(files))
        run("helm", "push", chart, f"oci://{registry}/charts")  # Last, since this is what users will find.
        shutil.copytree(files, REPOSITORY / "dist", dirs_exist_ok=True)
        print("dist/ now has", *sorted(file.name for file in files.iterdir()))
    print(f"helm install compilecache oci://{registry}/charts/compilecache -n {NAMESPACE} --create-namespace --wait")


def digest_of(image: str) -> str:
    return "sha256:" + hashlib.sha256(run("skopeo", "inspect", "--raw", f"docker://{image}")).hexdigest()


def pinned_chart(folder: Path, registry: str, digests: dict[str, str]) -> Path:
    """Returns a copy of the chart that needs no values. They are edited as text, which keeps their comments."""
    chart = shutil.copytree(REPOSITORY / "charts/compilecache", folder / "compilecache")
    values = (chart / "values.yaml").read_text()
    for old, new in {
        "  registry: localhost\n": f"  registry: {json.dumps(registry)}\n",
        "  digests: {}\n": f"  digests: {json.dumps(digests)}\n",
        "store:\n  enabled: false\n": "store:\n  enabled: true\n",
    }.items():
        if values.count(old) != 1:
            sys.exit(f"values.yaml must hold {old!r} once")
        values = values.replace(old, new)
    (chart / "values.yaml").write_text(values)
    return chart


def manifests_of(chart: Path) -> bytes:
    namespace = f"apiVersion: v1\nkind: Namespace\nmetadata: {{name: {NAMESPACE}}}\n"
    return namespace.encode() + run("helm", "template", "compilecache", chart, "--namespace", NAMESPACE)


def checksums_of(folder: Path) -> str:
    files = sorted(folder.iterdir())
    return "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)


def version_of_the_source() -> str:
    return str(tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"])


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    try:
        {"check": check, "publish": publish}[step](*arguments)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd[:2])} failed")
