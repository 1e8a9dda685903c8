"""Counts MLPerf Tiny's instructions under QEMU, against TFLite Micro with CMSIS-NN, and checks their bytes."""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from emulator import CORES, Build, Calls, Core, Measurement, differing, run_tflite_micro
from PIL import Image

MODELS = ["mlperf_anomaly_int8", "mlperf_kws_int8", "mlperf_resnet8_int8", "mlperf_vww_int8"]
WAKE_WORD = "wake_word"
PEER_NAMES = {"cortex-m0plus": "m0plus", "cortex-m4": "m4f", "cortex-m55": "m55", "rv32imc": "rv32imc"}


def file_of(data: Path, model: str) -> Path:
    return data / ("cases/state" if model == WAKE_WORD else "zoo") / model / "model.tflite"


def samples_of(data: Path, model: str, port: dict[str, Any]) -> Calls:
    """Every sample that there is for the model. The first is the one that the peer was counted on."""
    folder, shape = file_of(data, model).parent, port["shape"]
    if model == WAKE_WORD:
        return [[frame.reshape(shape)] for frame in np.load(folder / "input_0.npy")]
    arrays = [np.load(file) for file in sorted(folder.glob("case_*/input_0.npy"))]
    if "resnet" in model or "vww" in model:
        for name in ["cifar10"] if "resnet" in model else ["imagenet", "photos"]:
            for file in sorted((data / "data" / name).rglob("*.jpg")):
                pixels = np.asarray(Image.open(file).convert("RGB").resize((shape[2], shape[1])))
                arrays.append((pixels ^ 0x80).view(np.int8))
    else:
        for name in ["kws/calib.npy", "kws/eval.npy"] if "kws" in model else ["toycar/calib.npy"]:
            steps = np.rint(np.load(data / "data" / name) / port["scale"]) + port["zero_point"]
            arrays += list(steps.clip(-128, 127).astype(np.int8))
    return [[array.reshape(shape)] for array in arrays]


def measure(arguments: argparse.Namespace, job: tuple[Core, str]) -> tuple[Measurement, Measurement, int, list[str]]:
    """At -O2 and at -Os, with the arena's bytes and the faults."""
    core, model = job
    file = file_of(arguments.data, model)
    build = Build(arguments.command, file, arguments.folder / f"{core.name}-{model}", ["--cpu", core.name])
    calls = samples_of(arguments.data, model, build.info["inputs"][0])[: arguments.samples]
    expected = run_tflite_micro(file, calls)
    small, fast = build.run_on(core, calls[:2], ["-Os"]), build.run_on(core, calls)
    runs = {"-O2": fast.outputs, "-Os": small.outputs, "the host": build.run_on_host(calls)}
    faults = [f"{way} differs from TFLite Micro" for way, got in runs.items() if differing(got, expected[: len(got)])]
    faults += build.broken_promises(fast) + build.broken_promises(small)
    faults += [] if build.is_integer_only else ["it uses floating point"]
    print(f"{core.name} {model}: {len(calls)} samples, {fast.instructions} instructions", *faults, file=sys.stderr)
    return fast, small, build.info["footprint"]["arena"], faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("command", "folder", "data"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--samples", type=int, help="only so many for each model")
    arguments = parser.parse_args()
    jobs = [(core, model) for core in CORES if core.name in PEER_NAMES for model in [*MODELS, WAKE_WORD]]
    with ProcessPoolExecutor() as pool:
        results = dict(zip(jobs, pool.map(partial(measure, arguments), jobs), strict=True))

    peers = json.loads((arguments.data / "peers" / "mcu.json").read_text())
    memory = "Flash, Kiln / peer | Arena and stack, Kiln / peer"
    print(f"| Core | Model | Instructions, millions | Peer over Kiln | -Os over -O2 | {memory} |")
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios: dict[str, list[float]] = {}
    for (core, model), (fast, small, arena, _) in results.items():
        if peer := peers[PEER_NAMES[core.name]].get(model):
            ratios.setdefault(core.name, []).append(peer["instructions"] / fast.instructions)
            print(
                f"| {core.name} | {model} | {fast.instructions / 1e6:.3f} | {ratios[core.name][-1]:.2f} "
                f"| {small.instructions / fast.instructions:.2f} | {fast.flash:,} / {peer['flash']:,} "
                f"| {arena + fast.stack:,} / {peer['arena'] + peer['stack']:,} |"
            )
    print("\nGeometric means:", ", ".join(f"{name} {geometric_mean(each):.3f}" for name, each in ratios.items()))
    return 1 if any(faults for *_, faults in results.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
