"""Sweeps the integer kernels against TFLite Micro, on the host and on every core under QEMU."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from emulator import CORES, Build, Core, differing, run_tflite_micro
from integer_layers import Layers
from model import serialize

ROOT = Path(__file__).parents[2]
CALLS = 3
# The seeds take turns with these. Kiln's bounds on flash and stack are for the first two.
LEVELS = ["-O2", "-Os", "-O0", "-O3", "-O1", "-O2 -fno-omit-frame-pointer -ffast-math", "-O2 -DKILN_PORTABLE"]


def sweep_layers(command: Path, folder: Path, is_emulated: bool, job: tuple[int, Core]) -> tuple[list[str], set[str]]:
    """Gives the faults, and the kernels that ran."""
    seed, core = job
    layers, level = Layers(seed), seed % len(LEVELS)
    folder = folder / f"{core.name}-{seed if is_emulated else 'host'}"
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / f"{seed}.tflite"
    model.write_bytes(serialize(layers.graph))
    calls = [layers.sample() for _ in range(CALLS)]
    expected = run_tflite_micro(model, calls, len(layers.outputs))
    options = ["--cpu", core.name, "--optimize", "memory" if seed % 2 else "speed"]
    build = Build(command, model, folder / str(seed), options, self_test=is_emulated and level > 1)
    faults = [f"on the host, {layers.labels[i]}" for i in differing(build.run_on_host(calls), expected)]
    if not build.is_integer_only:
        faults.append("it uses floating point")
    if is_emulated:
        # Inlined, the memset that resets state of an odd size may store unaligned, and the trap is for the kernels.
        measured = build.run_on(core, calls, [*LEVELS[level].split(), "-fno-builtin-memset"])
        faults += [f"at {LEVELS[level]}, {layers.labels[i]}" for i in differing(measured.outputs, expected)]
        faults += build.broken_promises(measured) if level < 2 else []
    return [f"{core.name}, seed {seed}: {fault}" for fault in faults], {step["kernel"] for step in build.info["steps"]}


def check_demo(command: Path, folder: Path, core: Core) -> list[str]:
    """The forms that TFLite has no bytes for must give the host's results."""
    demo = ROOT / "examples" / "demo"
    calibrated = ["--calibration", str(demo / "calibration")]
    forms = {
        "float": ["--cpu", core.name],
        "calibrated": ["--cpu", core.name, *calibrated],
        "untuned": calibrated,
    }
    faults = []
    for name, options in forms.items():
        build = Build(
            command, demo / "model.onnx", folder / f"{core.name}-{name}", ["--normalize", "0to1", *options], True
        )
        calls = [[np.random.default_rng(1).integers(0, 256, build.info["inputs"][0]["shape"], np.uint8)]]
        measured, expected = build.run_on(core, calls), build.run_on_host(calls)[0][0]
        tolerance = 0 if build.is_integer_only else 1e-5 * np.abs(expected).max()
        found = ["its output differs"] if not np.abs(measured.outputs[0][0] - expected).max() <= tolerance else []
        found += build.broken_promises(measured) if "footprint" in build.info else []
        found += ["it uses floating point"] if name == "calibrated" and not build.is_integer_only else []
        faults += [f"{core.name}, the {name} demo: {fault}" for fault in found]
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=2, help="for each core under QEMU")
    parser.add_argument("--host-seeds", type=int, default=20, help="further ones, on the host alone")
    arguments = parser.parse_args()
    places = arguments.command.resolve(), arguments.folder.resolve()

    # Each core has seeds of its own, which start at the same turn.
    emulated = [(i * 100 * len(LEVELS) + seed, core) for i, core in enumerate(CORES) for seed in range(arguments.seeds)]
    hosted = [(10_000 + seed, CORES[seed % len(CORES)]) for seed in range(arguments.host_seeds)]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(partial(sweep_layers, *places, True), emulated))
        faults = [fault for found, _ in pool.map(partial(sweep_layers, *places, False), hosted) for fault in found]
        faults += [fault for found in pool.map(partial(check_demo, *places), CORES) for fault in found]
    faults += [fault for found, _ in results for fault in found]

    kernels = {file.stem for file in (ROOT / "lib/kernels/definitions").glob("fixed_point_*.h")}
    kernels |= {"bands", "look_up", "look_up_along_axis", "quantize_by_search"} if arguments.seeds > 1 else set()
    for core in CORES:
        ran = set().union(*(names for (_, its), (_, names) in zip(emulated, results, strict=True) if its == core))
        faults += [f"{core.name}: no case ran {name}" for name in sorted(kernels - ran)]
    print(*faults, sep="\n")
    layers = len(Layers(0).outputs)
    print(f"{len(emulated) * layers} cases under QEMU, {len(hosted) * layers} more on the host: {len(faults)} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
