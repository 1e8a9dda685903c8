"""Runs what ONNX Runtime's optimiser and quantiser write, and what scikit-learn's converter does, in Kiln.

ONNX Runtime gives the expected results, from the same files.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import rewritten_cases
import sklearn_cases
from case import Array, Case


def run_onnx_runtime(case: Case) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    results = session.run(None, {entry.name: x for entry, x in zip(session.get_inputs(), case.inputs, strict=True)})
    # ZipMap gives a dictionary for each row.
    return [np.array([list(row.values()) for row in y], np.float32) if isinstance(y, list) else y for y in results]


def check(kiln: Path, case: Case, folder: Path) -> str | None:
    """What is wrong, if anything is."""
    onnx.save(case.model, folder / "model.onnx")
    paths = [folder / f"input_{index}.npy" for index in range(len(case.inputs))]
    for path, x in zip(paths, case.inputs, strict=True):
        np.save(path, x)
    command: list[str | Path] = [kiln, "run", folder / "model.onnx", *paths, "-o", folder]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if case.refusal:
        return None if run.returncode > 0 and case.refusal in run.stderr else f"not refused by name: {run.stderr}"
    if run.returncode != 0:
        return run.stderr.strip()
    for index, expected in enumerate(run_onnx_runtime(case)):
        actual = np.load(folder / f"output_{index}.npy")
        if expected.dtype == object:  # Kiln gives a text label's number.
            actual, expected = np.array(sklearn_cases.NAMES)[actual] == expected, np.ones(expected.shape, bool)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"output {index} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        error = np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max()
        if not error <= case.tolerance:
            return f"output {index} is off by {error:.2g} of its range"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", type=Path, help="the kiln command")
    arguments = parser.parse_args()
    faults = []
    for case in chain(sklearn_cases.cases(), rewritten_cases.cases()):
        with tempfile.TemporaryDirectory() as folder:
            faults.append(check(arguments.kiln, case, Path(folder)))
        if faults[-1]:
            print(f"FAILED {case.name}: {faults[-1]}", flush=True)
    print(f"{faults.count(None)} of {len(faults)} models from ONNX's tools pass")
    return 1 if any(faults) else 0


if __name__ == "__main__":
    sys.exit(main())
