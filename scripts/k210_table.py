"""Compiles the published models for the K210, and prints the table of docs/measurements.md from `kiln info --json`.

DATA is the folder that KILN_TEST_DATA names. Times are the cost model's estimates: no board is involved.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from zoo import Model


class Peer(NamedTuple):
    """nncase 0.2.0-beta4's kmodel: its fastest build by the same cost model, and its least main RAM."""

    milliseconds: float
    main_bytes: int
    rewritten: bool = False


NNCASE = {
    "blazeface_128_fp16": Peer(499.5, 688128, rewritten=True),
    "fastestdet_352_f32": Peer(1598.6, 3970944, rewritten=True),
    "mlperf_anomaly_f32": Peer(4.2, 51200),
    "mlperf_kws_hybrid": Peer(12.0, 40000),
    "mlperf_resnet8_f32": Peer(19.0, 49152),
    "mlperf_vww_f32": Peer(51.0, 73728),
    "mobilenet_v1_025_128_f32": Peer(51.6, 327936, rewritten=True),
    "mobilenet_v1_050_128_qdq": Peer(120.9, 589824, rewritten=True),
    "resnet20_cifar10_f32": Peer(34.8, 49152, rewritten=True),
    "selfie_segmentation_256_fp16": Peer(1093.9, 2097152, rewritten=True),
    "ulffd_landmark_320x240_f32": Peer(60.3, 480000),
    "ultraface_rfb_320x240_f32": Peer(137.9, 460800, rewritten=True),
    "yolox_nano_224_f32": Peer(489.6, 1505280, rewritten=True),
}


def compile_options(model: Model, pictures: Path | None) -> list[str]:
    """The model, its own preprocessing and its calibration samples."""
    options = [str(model.file), *model.preprocessing()]
    if model.facts["inputs"][0]["dtype"] != "float32":
        return options
    options += ["--max-error", "1000"]  # As in nncase's files, no layer stays in float for accuracy's sake.
    return [*options, "--calibration", str(pictures if pictures and model.preprocessing() else model.samples("calib"))]


def describe(kiln: Path, options: list[str], kmodel: Path) -> dict[str, Any]:
    compiled = subprocess.run([kiln, "compile", *options, "-o", kmodel], capture_output=True, text=True)
    if compiled.returncode != 0:
        raise SystemExit(compiled.stderr)
    info: dict[str, Any] = json.loads(subprocess.check_output([kiln, "info", kmodel, "--json"]))
    return info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("names", nargs="*", help="only the models whose names contain one of these")
    parser.add_argument("--kiln", type=Path, default=Path("build/release/bin/kiln"))
    parser.add_argument("--pictures", type=Path, help="fewer pictures to calibrate on; the estimates do not change")
    parser.add_argument("--keep", type=Path, help="a folder for the kmodels")
    arguments = parser.parse_args()

    print("| Model | Format | File KiB | ms | Off the KPU | nncase ms | Times faster | Main KiB | nncase KiB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    gains = []
    with tempfile.TemporaryDirectory() as scratch:
        for facts in sorted((arguments.data / "zoo").glob("*/model.json")):
            name = facts.parent.name
            if arguments.names and not any(part in name for part in arguments.names):
                continue
            kmodel = (arguments.keep or Path(scratch)) / f"{name}.kmodel"
            options = compile_options(Model(arguments.data, name), arguments.pictures)
            info = describe(arguments.kiln, options, kmodel)
            total = sum(step["estimated_us"] for step in info["steps"]) / 1000
            layers = [step for step in info["steps"] if (step["device"], step["op"]) == ("kpu", "conv2d")]
            elsewhere = total - sum(step["estimated_us"] for step in layers) / 1000
            main_bytes = next(memory["bytes"] for memory in info["memory"] if memory["space"] == "main")

            peer = NNCASE.get(name)
            time, gain, memory = "refused", "", ""
            if peer is not None:
                gains.append(peer.milliseconds / total)
                time = f"{peer.milliseconds:.1f}" + ("\\*" if peer.rewritten else "")
                gain, memory = f"{gains[-1]:.1f}", f"{peer.main_bytes / 1024:.0f}"
            cells = [name, info["format"].removeprefix("kmodel-"), f"{kmodel.stat().st_size / 1024:.0f}"]
            cells += [f"{total:.1f}", f"{elsewhere:.2f}", time, gain, f"{main_bytes / 1024:.1f}", memory]
            print("| " + " | ".join(cells) + " |", flush=True)
    if gains:
        print(f"\nGeometric mean of the {len(gains)}: {statistics.geometric_mean(gains):.1f} times faster.")


if __name__ == "__main__":
    main()
