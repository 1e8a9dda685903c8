"""Runs the node cases of the installed onnx package through `kiln run`. A case may be refused, but never wrong.

A result that misses its vector is "disputed", and listed, if ONNX Runtime misses that vector too.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

# Kiln holds these as float32, and says so.
HELD_AS_FLOAT32 = {"float16", "bfloat16"}
NATIVE = {"float32", "float64", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
VERDICTS = ["passed", "refused", "disputed", "wrong"]
NAMES_ITS_SUBJECT = re.compile(r"(node|input) '")


def as_array(value: object) -> NDArray[Any] | None:
    """None for what Kiln has no type for."""
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        return None
    array = np.asarray(value)
    if array.dtype.name in HELD_AS_FLOAT32:
        return array.astype(np.float32)
    return array if array.dtype.name in NATIVE else None


def difference(actual: NDArray[Any], wanted: object, case: TestCase) -> str:
    expected = as_array(wanted)
    if expected is None:
        return "it should have a type that Kiln lacks"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} should be {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        same = np.isclose(actual, expected, rtol=case.rtol, atol=case.atol, equal_nan=True)
        if isinstance(wanted, np.ndarray) and wanted.dtype == np.float16:  # The vector was rounded at every step.
            rounded = actual.astype(np.float16)
            same |= np.nextafter(rounded, wanted) == wanted
    else:
        same = actual == expected
    return "" if np.all(same) else f"{actual[~same][:4]} should be {expected[~same][:4]}"


def runtime_misses(case: TestCase, inputs: Sequence[object], outputs: Sequence[object]) -> bool:
    """False also if ONNX Runtime cannot run the case."""
    assert case.model is not None
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), providers=["CPUExecutionProvider"])
        results = session.run(None, {entry.name: x for entry, x in zip(session.get_inputs(), inputs, strict=True)})
    except Exception:  # Its errors have no other base in common.
        return False
    pairs = ((as_array(result), wanted) for result, wanted in zip(results, outputs, strict=True))
    return any(result is not None and difference(result, wanted, case) for result, wanted in pairs)


def run_data_set(kiln: Path, case: TestCase, inputs: Sequence[object], outputs: Sequence[object]) -> tuple[str, str]:
    """The verdict, and the reason for it."""
    assert case.model is not None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(case.model, folder / "model.onnx")
        files = [folder / f"input_{index}.npy" for index in range(len(inputs))]
        for file, value in zip(files, inputs, strict=True):
            array = as_array(value)
            np.save(file, np.zeros(0, np.float32) if array is None else array)
        command: list[str | Path] = [kiln, "run", folder / "model.onnx", *files, "-o", folder / "out"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            refused = (
                result.returncode > 0 and "model.onnx: " in result.stderr and NAMES_ITS_SUBJECT.search(result.stderr)
            )
            return "refused" if refused else "wrong", " ".join(result.stderr.split()) or f"status {result.returncode}"
        for index, value in enumerate(outputs):
            if reason := difference(np.load(folder / f"out/output_{index}.npy"), value, case):
                return "disputed" if runtime_misses(case, inputs, outputs) else "wrong", f"output {index}: {reason}"
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", type=Path, help="the kiln command")
    parser.add_argument("--verbose", action="store_true", help="list every case, not only those that miss")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")  # The cases overflow on purpose.
    counts: Counter[str] = Counter()
    for case in collect_testcases():
        results = [
            run_data_set(arguments.kiln.resolve(), case, inputs, outputs) for inputs, outputs in case.data_sets or []
        ]
        verdict, reason = max(results, key=lambda result: VERDICTS.index(result[0]))
        counts[verdict] += 1
        if arguments.verbose or verdict in ("disputed", "wrong"):
            print(verdict, case.name, reason)
    print(f"onnx {onnx.__version__}:", ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
