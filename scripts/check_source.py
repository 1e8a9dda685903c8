"""Builds the generated source of each zoo model in several ways, and checks its results against the runtime's.

check_source.py BUILD_DIR DATA_DIR --ways gcc,clang [--models WORD] [--option=--optimize=memory]
"""

import argparse
import array
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from zoo import Model

ROOT = Path(__file__).resolve().parents[1]
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
FLOAT_TOLERANCE = 1e-5
MOST_SECONDS = 30


@dataclass(frozen=True)
class Way:
    compiler: str
    flags: tuple[str, ...] = ("-O2",)
    emulator: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        """The runtime's path that rounds floats as this does: without FMA a product is rounded before it is added."""
        return "best" if "-march=native" in self.flags else "portable"


WAYS = {
    "gcc": Way("g++"),
    "native": Way("g++", ("-O2", "-march=native")),
    "clang": Way("clang++-19", ("-O2", "-march=native")),
    "portable": Way("clang++-19", ("-O2", "-DKILN_PORTABLE")),
    "asan": Way("clang++-19", ("-O1", "-march=native", "-fsanitize=address")),
    "aarch64": Way("aarch64-linux-gnu-g++", ("-O2", "-static"), ("qemu-aarch64",)),
    "riscv64": Way("riscv64-linux-gnu-g++", ("-O2", "-static"), ("qemu-riscv64",)),
}


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[:3000]}")
    return done.stdout


def npy_data(path: Path) -> bytes:
    file = path.read_bytes()
    return file[10 + int.from_bytes(file[8:10], "little") :]


def difference(actual: bytes, expected: bytes, is_float: bool) -> float:
    """As a share of the largest magnitude. Integers must be the same."""
    if actual == expected:
        return 0
    if not is_float:
        return float("inf")
    a, b = array.array("f", actual), array.array("f", expected)
    errors = [abs(x - y) for x, y in zip(a, b, strict=True)]
    return max(errors) / max(map(abs, b)) if all(error == error for error in errors) else float("inf")


class Check:
    """One model's files, in a folder of their own."""

    def __init__(self, build: Path, model: Model, folder: Path, options: list[str]) -> None:
        self.build, self.name, self.folder = build, model.name, folder
        folder.mkdir()
        kiln, sample = build / "bin/kiln", model.file.parent / "case_0/input_0.npy"
        for output in ("net.cpp", "net.kiln"):
            run(kiln, "compile", model.file, "-o", output, *options, cwd=folder)
        run(kiln, "run", "net.kiln", sample, "-o", "best", cwd=folder)
        run(kiln, "run", "net.kiln", sample, "-o", "portable", "--instruction-set", "portable", cwd=folder)
        self.info = json.loads(run(kiln, "info", "--json", "net.kiln", cwd=folder))
        (folder / "input").write_bytes(npy_data(sample))
        sizes = ", ".join(f"NET_OUTPUT_{i}_BYTES" for i in range(len(self.info["outputs"])))
        (folder / "sizes.h").write_text(f'#include "net.h"\n#define OUTPUT_BYTES {sizes}\n')

    def link(self, name: str, program: str, *libraries: str) -> None:
        way = WAYS[name]
        includes = ["-I.", f"-I{ROOT}/capi/include"]
        source = ["-x", "c", f"{ROOT}/tests/source/{program}.c", "-x", "none", f"{name}.o"]
        run(way.compiler, *way.flags, *includes, *source, *libraries, "-lm", "-o", program, cwd=self.folder)

    def build_and_run(self, name: str) -> tuple[str, bool]:
        way, start = WAYS[name], time.monotonic()
        run(way.compiler, *STRICT, *way.flags, "-c", "net.cpp", "-o", f"{name}.o", cwd=self.folder)
        seconds = time.monotonic() - start
        self.link(name, "run_model")
        run(*way.emulator, "./run_model", "input", "outputs", cwd=self.folder)
        left, worst = (self.folder / "outputs").read_bytes(), 0.0
        for index, output in enumerate(self.info["outputs"]):
            expected = npy_data(self.folder / way.path / f"output_{index}.npy")
            worst = max(worst, difference(left[: len(expected)], expected, output["dtype"] == "float32"))
            left = left[len(expected) :]
        return f"{name} {seconds:.0f} s, error {worst:.1g}", worst <= FLOAT_TOLERANCE and seconds < MOST_SECONDS

    def all_ways(self, names: list[str]) -> bool:
        results = [self.build_and_run(name) for name in names]
        memory = self.info["memory"][0]
        passed = all(ok for _, ok in results)
        arena = f"arena {memory['bytes']}, {memory['bytes'] / memory['lower_bound']:.3f} of its bound"
        print("ok  " if passed else "FAIL", self.name, arena, *(text for text, _ in results), sep="; ", flush=True)
        return passed

    def time(self) -> None:
        self.link("native", "time_model", f"-L{self.build}/lib", f"-Wl,-rpath,{self.build}/lib", "-lkiln-runtime")
        source, runtime = map(float, run("./time_model", "net.kiln", "input", cwd=self.folder).split())
        print(f"{self.name}: the source takes {source / runtime:.2f} of the runtime's {runtime * 1e3:.3f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ways", default="gcc,native,clang,asan", help=", ".join(WAYS))
    parser.add_argument("--models", default="", help="only those with one of these words in their names")
    parser.add_argument("--option", action="append", default=[], help="for kiln compile")
    arguments = parser.parse_args()
    ways, build, data = arguments.ways.split(","), arguments.build.resolve(), arguments.data.resolve()
    names = sorted(path.parent.name for path in data.glob("zoo/*/model.json"))
    names = [name for name in names if any(word in name for word in arguments.models.split(","))]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        checks = [Check(build, Model(data, name), Path(scratch, name), arguments.option) for name in names]
        passed = list(pool.map(lambda check: check.all_ways(ways), checks))
        for check in checks if "native" in ways else []:
            check.time()
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
