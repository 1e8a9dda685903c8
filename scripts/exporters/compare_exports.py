"""Exports networks with today's PyTorch and Keras, runs the files in Kiln, and compares the results."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from models import KERAS_MODELS, TORCH_MODELS, Shape
from numpy.typing import NDArray

TOLERANCE = 1e-3  # Of the largest magnitude.

Array = NDArray[np.float32]


def samples(shape: Shape) -> list[Array]:
    random = np.random.default_rng(1)
    return [random.normal(size=shape).astype(np.float32) for _ in range(2)]


def export_torch(name: str, path: Path, dynamo: bool) -> tuple[list[Array], list[Array]]:
    model, shape = TORCH_MODELS[name]()
    inputs = samples(shape)
    with torch.no_grad():
        outputs = [model(torch.from_numpy(x)).numpy() for x in inputs]
    torch.onnx.export(model, (torch.from_numpy(inputs[0]),), path, dynamo=dynamo, verbose=False)
    return inputs, outputs


def export_keras(name: str, path: Path) -> tuple[list[Array], list[Array]]:
    model, shape = KERAS_MODELS[name]()
    inputs = samples(shape)
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    return inputs, [model(x).numpy() for x in inputs]


EXPORTERS: dict[str, Callable[[str, Path], tuple[list[Array], list[Array]]]] = {
    "torchscript.onnx": partial(export_torch, dynamo=False),
    "dynamo.onnx": partial(export_torch, dynamo=True),
    "keras.tflite": export_keras,
}


def check(kiln: Path, folder: Path, name: str, exporter: str) -> str | None:
    """Returns what is wrong. The export is kept in `folder`, and reused if it is there."""
    model, given, wanted = folder / exporter, folder / "input.npy", folder / "expected.npy"
    if not wanted.exists():
        folder.mkdir(parents=True, exist_ok=True)
        inputs, outputs = EXPORTERS[exporter](name, model)
        np.save(given, np.concatenate(inputs))
        np.save(wanted, np.concatenate(outputs))

    result = subprocess.run([kiln, "run", model, given, "-o", folder], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return result.stderr.strip()
    expected: Any = np.load(wanted)
    bound = TOLERANCE * np.abs(expected).max()
    if np.abs(expected[0] - expected[1]).max() < 3 * bound:
        return "the output hardly depends on the input, so matching it would prove nothing"
    error = np.abs(np.load(folder / "output_0.npy") - expected).max()
    return None if error <= bound else f"off by {error:.3g}, where {bound:.3g} is allowed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", type=Path, help="the kiln command")
    parser.add_argument("work", type=Path, help="a folder for the exported files")
    parser.add_argument("models", nargs="*", default=list(TORCH_MODELS))
    arguments = parser.parse_args()
    faults = {
        (name, exporter): check(arguments.kiln, arguments.work / f"{name}-{Path(exporter).stem}", name, exporter)
        for name in arguments.models
        for exporter in EXPORTERS
    }
    for (name, exporter), fault in faults.items():
        print(f"{name:16} {exporter:17} {fault or 'matches'}")
    return 1 if any(faults.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
