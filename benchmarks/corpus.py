"""A large cache, from varied copies of real Triton and Inductor output. Usage: FOLDER FILES BYTES"""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy

from hack.testbed.space import PROGRAMS

CHANGED_BYTES = 0.02  # So that the copies shrink about twelvefold under zstd, and not fiftyfold.


def real_units(folder):
    """For each, the pattern of its place in a root, and its files."""
    if not (folder / "done").exists():
        env = os.environ | {"TRITON_CACHE_DIR": f"{folder}/triton", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        for program, *arguments in (("triton_kernels.py", 256, 2048, 8192, 16384), ("model.py", 1, 16, 100)):
            subprocess.run([sys.executable, PROGRAMS / program, *map(str, arguments)], env=env, check=True, stdout=2)
        (folder / "done").touch()
    groups = [("triton/{}/", list(kernel.iterdir())) for kernel in folder.glob("triton/*")]
    groups += [
        (f"inductor/{graph.parts[-4]}/{{:.2}}/{{}}/", [graph]) for graph in folder.glob("inductor/fxgraph/*/*/*")
    ]
    groups += [("inductor/{:.2}/{}", [file]) for file in folder.glob("inductor/??/*")]
    return [(pattern, {path.name: path.read_bytes() for path in members}) for pattern, members in groups]


def varied(content, generator):
    """The header and the last byte stay, since they show a library or a pickle to be whole."""
    data = numpy.frombuffer(content, "uint8").copy()
    if len(data) > 2000:
        count = int(len(data) * CHANGED_BYTES)
        data[generator.integers(64, len(data) - 1, count)] = generator.integers(48, 58, count)
    return data.tobytes()


def main(root, files, size):
    units = real_units(root.parent / "originals")
    large = [unit for unit in units if sum(map(len, unit[1].values())) / len(unit[1]) >= size / files]
    small = [unit for unit in units if unit not in large]
    dice, generator = random.Random(0), numpy.random.default_rng(0)
    written = total = 0
    while written < files:
        pattern, members = dice.choice(large if total <= written * size / files else small)
        name = dice.randbytes(26).hex()
        for member, content in members.items():
            path = root / (pattern.format(name, name) + member)
            path.parent.mkdir(parents=True, exist_ok=True)
            total += path.write_bytes(content if member.endswith(".json") else varied(content, generator))
        written += len(members)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
