"""Checks each TFLite operator against LiteRT's reference kernels, on small models with seeded values.

    python scripts/tflite_check/check.py build/release/bin/kiln [OPERATOR...]

It needs the ai-edge-litert package. It also fails if an operator in docs/operators.md has no case.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import detection_cases
import layer_cases
import math_cases
import movement_cases
import numpy as np
import recurrent_cases
from model import Array, Case, run_litert, serialize

MODULES = (detection_cases, layer_cases, math_cases, movement_cases, recurrent_cases)
FAMILIES = [family for module in MODULES for family in module.FAMILIES]


def documented_operators(page: Path) -> set[str]:
    section = page.read_text().partition("## TFLite")[2].partition("\n## ")[0]
    names = set(re.findall(r"^\| *`?(\w+)`? *\|", section.partition("--|\n")[2], re.MULTILINE))
    if not names:
        sys.exit(f"{page} lists no TFLite operators")
    return names


def difference(case: Case, actual: Array, expected: Array, quantized: bool) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    limit = case.tolerance * np.abs(expected).max(initial=0) if expected.dtype == np.float32 else case.steps * quantized
    error = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    return None if error <= limit else f"is off by {error:g}, over the limit of {limit:g}"


def check(kiln: Path, case: Case, file: bytes, expected: list[Array]) -> str | None:
    """What is wrong, if anything is."""
    with tempfile.TemporaryDirectory() as name:
        folder, calls = Path(name), case.graph.calls
        (folder / "model.tflite").write_bytes(file)
        paths = [folder / f"input_{index}.npy" for index in range(len(case.graph.inputs))]
        for path, tensor in zip(paths, case.graph.inputs, strict=True):
            np.save(path, np.stack([tensor.array] * calls) if calls > 1 else tensor.array)
        run = subprocess.run(
            [kiln, "run", folder / "model.tflite", *paths, "-o", folder], capture_output=True, text=True
        )
        if run.returncode != 0:
            return f"exit status {run.returncode}: {run.stderr.strip()}"
        for index, (values, tensor) in enumerate(zip(expected, case.graph.outputs, strict=True)):
            actual = np.load(folder / f"output_{index}.npy")
            last = actual.reshape(calls, *values.shape)[-1] if calls > 1 else actual
            if fault := difference(case, last, values, bool(tensor.scales)):
                return f"output {index} {fault}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kiln", type=Path)
    parser.add_argument("operators", nargs="*", help="check only these")
    parser.add_argument("--table", type=Path, default=Path(__file__).resolve().parents[2] / "docs/operators.md")
    arguments = parser.parse_args()
    wanted = set(arguments.operators) or documented_operators(arguments.table)

    count = failures = 0
    covered: set[str] = set()
    by_default_kernels: set[str] = set()
    for case in (case for family in FAMILIES for case in family()):
        used = {node.op for node in case.graph.nodes}
        if arguments.operators and not used & wanted:
            continue
        file = serialize(case.graph, case.called)
        fault: str | None
        try:
            expected, by_reference = run_litert(file, case.graph)
        except (ValueError, RuntimeError) as error:
            fault = f"LiteRT refuses it: {error}"
        else:
            by_default_kernels |= set() if by_reference else {case.op}
            fault = check(arguments.kiln, case, file, expected)
        count += 1
        covered |= used
        if fault:
            failures += 1
            print(f"FAILED {case.op} {case.label}: {fault}", flush=True)

    print(f"{count - failures} of {count} cases pass, on {len(covered)} operators")
    if by_default_kernels:
        print("LiteRT's default kernels stood in for reference ones:", ", ".join(sorted(by_default_kernels)))
    if missing := wanted - covered:
        print("FAILED, with no case:", ", ".join(sorted(missing)))
    return 1 if failures or missing else 0


if __name__ == "__main__":
    sys.exit(main())
