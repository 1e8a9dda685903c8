"""How the command's time and peak memory grow when one size is ten times the usual. usage: growth.py KILN"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

random = np.random.default_rng(0)


def noise(*shape: int, scale: float = 1) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32) * np.float32(scale)


def save_model(text: str, **weights: NDArray[np.generic]) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> net {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, "m.onnx")


def lstm(command: str, steps: int) -> str:
    text = f"(float[{steps},1,32] x) => (y) {{ all, y = LSTM<hidden_size = 32>(x, w, r) }}"
    save_model(text, w=noise(1, 128, 32, scale=0.2), r=noise(1, 128, 32, scale=0.2))
    np.save("x.npy", noise(20, steps, 1, 32))
    return command


def loop(iterations: int) -> str:
    body = "b (float[64] s, float[64] row) => (next, copy) { t = Add(s, row) next = Sin(t) copy = Identity(next) }"
    save_model(
        f"(float[{iterations},64] x) => (y) {{ last, y = Scan<num_scan_inputs = 1, body = {body}>(start, x) }}",
        start=noise(64),
    )
    np.save("x.npy", noise(iterations, 64))
    return "run m.onnx x.npy"


def save_attention() -> None:
    body = "q = MatMul(x, w) k = Transpose<perm = [0, 2, 1]>(q) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, x)"
    save_model(f"(float[1,n,256] x) => (y) {{ {body} }}", w=noise(256, 256, scale=0.01))


def tokens(count: int) -> str:
    save_attention()
    np.save("x.npy", noise(1, count, 256))
    return "run m.onnx x.npy --dim n=any"


def sizes(count: int) -> str:
    save_attention()
    return f"compile m.onnx --dim n={','.join(str(8 + size) for size in range(count))} -o m.kiln"


def weights(dtype: type[np.generic], millions: int) -> str:
    layers = " ".join(f"c{i} = Cast<to = 1>(w{i}) x{i + 1} = MatMul(x{i}, c{i})" for i in range(millions))
    matrices = {f"w{i}": noise(1000, 1000, scale=0.03).astype(dtype) for i in range(millions)}
    save_model(f"(float[1,1000] x0) => (x{millions}) {{ {layers} }}", **matrices)
    return "compile m.onnx -o m.kiln"


def stack(megabytes: int) -> str:
    save_model("(float[batch,250,1000] x) => (y) { y = ReduceMean(x, axes) }", axes=np.array([2]))
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (megabytes, 1, 250, 1000)).flush()
    return "run m.onnx x.npy -o out"


def calls(count: int) -> str:
    text = "(float[1,1,32] x, float[1,1,32] h) => (y, next) { y, next = GRU<hidden_size = 32>(x, w, r, , , h) }"
    save_model(text, w=noise(1, 96, 32, scale=0.2), r=noise(1, 96, 32, scale=0.2))
    np.save("x.npy", noise(count, 1, 1, 32))
    return "compile m.onnx --state h=next --calibration x.npy -o m.kiln"


def boxes(count: int) -> str:
    text = f"(float[1,{count},4] b, float[1,10,{count}] s) => (y) {{ y = NonMaxSuppression(b, s, most, iou) }}"
    save_model(text, most=np.array([100]), iou=np.array([0.5], np.float32))
    np.save("b.npy", noise(1, count, 4))
    np.save("s.npy", noise(1, 10, count))
    return "run m.onnx b.npy s.npy"


CASES: list[tuple[str, int, Callable[[int], str]]] = [
    ("Steps of an LSTM, run", 1000, partial(lstm, "run m.onnx x.npy")),
    (
        "The same, calibrated for a Cortex-M4",
        100,
        partial(lstm, "compile m.onnx --calibration x.npy --cpu cortex-m4 -o m.cpp"),
    ),
    ("The same, unrolled in a kmodel", 20, partial(lstm, "compile m.onnx --calibration x.npy -o m.kmodel")),
    ("Iterations of a loop, run", 10000, loop),
    ("Tokens of attention, run at any size", 512, tokens),
    ("Sizes in one file", 100, sizes),
    ("Millions of float32 weights", 20, partial(weights, np.float32)),
    ("Millions of float16 weights", 20, partial(weights, np.float16)),
    ("Megabytes of stacked samples, run", 100, stack),
    ("Calls that calibrate a network with state", 1000, calls),
    ("Boxes in non-maximum suppression, run", 20000, boxes),
]


def measure(kiln: Path, prepare: Callable[[int], str], size: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        arguments = prepare(size).split()
        start = time.monotonic()
        timed = ["/usr/bin/time", "--format=%M", "--output=peak", str(kiln), *arguments]
        done = subprocess.run(timed, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return f"{time.monotonic() - start:.2f} s, {int(Path('peak').read_text()) / 1024:.0f} MiB"


def main() -> None:
    kiln = Path(sys.argv[1]).resolve()
    print("| What grows | Size | At that size | At ten times |\n|---|--:|--:|--:|")
    for name, size, prepare in CASES:
        print(
            f"| {name} | {size:,} | {measure(kiln, prepare, size)} | {measure(kiln, prepare, 10 * size)} |", flush=True
        )


if __name__ == "__main__":
    main()
