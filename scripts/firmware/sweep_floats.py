"""Runs ONNX's operator cases in float on the cores, for their results and for Kiln's bounds on flash and stack."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from emulator import CORES, Array, Build, Core

CASES = Path("/usr/share/libonnx-testdata/data")
# Code is largest at -O2 with floats in software, and frames at -Os with an FPU.
EXTREMES = [("rv32imc", "-O2"), ("cortex-m0plus", "-O2"), ("cortex-m4", "-Os"), ("cortex-m55", "-Os")]


def sample(port: dict[str, Any]) -> Array:
    """Indices are 0, which every axis has. Other integers are 1, which serves as a divisor."""
    if port["dtype"].startswith("float"):
        return np.asarray(np.random.default_rng(1).uniform(0, 1, port["shape"]), port["dtype"])
    return np.full(port["shape"], "indices" not in port["name"], port["dtype"])


def check_case(command: Path, folder: Path, job: tuple[Path, Core, str]) -> list[str]:
    case, core, level = job
    build = Build(command, case / "model.onnx", folder / f"{core.name}-{case.name}", ["--cpu", core.name])
    calls = [[sample(port) for port in build.info["inputs"]]]
    measured, expected = build.run_on(core, calls, [level]), build.run_on_host(calls)
    faults = build.broken_promises(measured)
    for ours, hosts in zip(measured.outputs[0], expected[0], strict=True):
        if not np.allclose(ours, hosts, rtol=1e-4, atol=1e-5, equal_nan=True):
            faults.append("an output differs from the host's")
    return [f"{core.name} at {level}, {case.name}: {fault}" for fault in faults]


def kind_of(command: Path, folder: Path, case: Path) -> tuple[str, ...] | None:
    """Cases that run the same kernels are of one kind. Those that need a --constant have none."""
    try:
        build = Build(command, case / "model.onnx", folder / case.name, ["--cpu", CORES[0].name])
    except RuntimeError:
        return None
    ports = build.info["inputs"] + build.info["outputs"]
    if (
        not build.info["inputs"]
        or any(0 in port["shape"] for port in ports)
        or build.info["footprint"]["arena"] > 1 << 18
    ):
        return None
    return tuple(sorted({step.get("kernel", "") for step in build.info["steps"]}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    places = arguments.command.resolve(), arguments.folder.resolve()
    cases = sorted(model.parent for model in CASES.glob("*/test_*/model.onnx"))
    cores = {core.name: core for core in CORES}
    with ProcessPoolExecutor() as pool:
        kinds = dict(zip(pool.map(partial(kind_of, *places), cases), cases, strict=True))
        jobs = [(case, cores[name], level) for kind, case in kinds.items() if kind for name, level in EXTREMES]
        faults = [fault for found in pool.map(partial(check_case, *places), jobs) for fault in found]
    print(*faults, sep="\n")
    print(f"{len(jobs)} cases in float under QEMU: {len(faults)} faults")
    return 1 if faults or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
