"""Quantises the published models, with and without each method, and prints the table of docs/measurements.md.

DATA is the folder that KILN_TEST_DATA names. The K210's figures are simulated.
"""

import argparse
import json
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo import Model

PEOPLE = ["astronaut", "grace_hopper", "faces", "couple"]
WITHOUT = {method: ["--skip-method", method] for method in ("equalization", "rounding", "output-ranges")}
WITHOUT["bias-correction"] = ["--skip-method", "bias-correction", *WITHOUT["rounding"]]
WITHOUT["clipping"] = ["--ranges", "minmax"]
COLUMNS = {
    "CPU": ["--target", "cpu"],
    "K210": ["--target", "k210"],
    **{f"No {method}": ["--target", "cpu", *options] for method, options in WITHOUT.items()},
    "None of them": ["--target", "cpu", *(option for options in WITHOUT.values() for option in options)],
}


class Bench:
    def __init__(self, kiln: Path, data: Path, scratch: Path) -> None:
        self.kiln = kiln
        self.scratch = scratch
        self.network = scratch / "network"
        photos = data / "data/photos"
        classes = [data / f"data/imagenet/eval/{label}" for label in range(0, 1000, 2 * 17)]
        self.pictures = self.linked("pictures", [photos, *classes])
        self.people = self.linked("people", [photos / f"{name}.jpg" for name in PEOPLE])

    def linked(self, name: str, paths: list[Path]) -> Path:
        folder = self.scratch / name
        folder.mkdir()
        for path in paths:
            (folder / path.name).symlink_to(path.resolve())
        return folder

    def run(self, *arguments: str | Path) -> str:
        result = subprocess.run([self.kiln, *arguments], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        return result.stdout

    def compile(self, model: Model, options: list[str]) -> float:
        """Gives the seconds that it took."""
        start = time.perf_counter()
        calibration = ["--calibration", str(model.samples("calib"))]
        # The table is of the methods alone, so no loss is repaired or refused.
        accepting = [*options, "--max-error", "1000"]
        self.run("compile", model.file, *model.preprocessing(), *calibration, *accepting, "-o", self.network)
        return time.perf_counter() - start

    def evaluate(self, model: Model, samples: Path) -> dict[str, Any]:
        scores: dict[str, Any] = json.loads(
            self.run("eval", self.network, "--data", samples, "--reference", model.file, "--json")
        )
        return scores

    def agreement(self, model: Model) -> str:
        scores = self.evaluate(model, model.samples("eval"))
        top1 = f" ({100 * scores['top1']:.1f})" if "top1" in scores else ""
        return f"{100 * scores['agreement']:.1f}{top1}, {scores['cosine']:.4f}"

    def cosine(self, model: Model) -> str:
        return f"{self.evaluate(model, self.pictures)['cosine']:.4f}"

    def masks(self, *network: str | Path) -> list[set[int]]:
        self.run("run", *network, self.people, "-o", self.scratch)
        file = (self.scratch / "output_0.npy").read_bytes()
        values = array("f", file[file.index(b"\n") + 1 :])
        size = len(values) // len(PEOPLE)
        return [{i for i in range(size) if values[start + i] > 0.5} for start in range(0, len(values), size)]

    def overlap(self, model: Model) -> str:
        pairs = zip(self.masks(self.network), self.masks(model.file, *model.preprocessing()), strict=True)
        return f"{sum(len(a & b) / len(a | b) for a, b in pairs) / len(PEOPLE):.3f}"


ROWS: dict[str, Callable[[Bench, Model], str]] = {
    "mlperf_resnet8_f32": Bench.agreement,
    "resnet20_cifar10_f32": Bench.agreement,
    "mlperf_kws_hybrid": Bench.agreement,
    "mobilenet_v1_025_128_f32": Bench.agreement,
    "yolox_nano_224_f32": Bench.cosine,
    "fastestdet_352_f32": Bench.cosine,
    "blazeface_128_fp16": Bench.cosine,
    "ulffd_landmark_320x240_f32": Bench.cosine,
    "selfie_segmentation_256_fp16": Bench.overlap,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--columns", nargs="+", choices=list(COLUMNS), default=list(COLUMNS))
    parser.add_argument("--models", nargs="+", choices=list(ROWS), default=list(ROWS))
    arguments = parser.parse_args()
    print("| Model |", " | ".join(arguments.columns), "| Slowest compile |")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.kiln, arguments.data, Path(scratch))
        for name in arguments.models:
            model = Model(arguments.data, name)
            cells, slowest = [], 0.0
            for column in arguments.columns:
                slowest = max(slowest, bench.compile(model, COLUMNS[column]))
                cells.append(ROWS[name](bench, model))
            print(f"| {name} |", " | ".join(cells), f"| {slowest:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
