"""How compiling grows with ten times the model or the samples, and how soon it stops when cancelled."""

import contextlib
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from peak_memory import PeakMemory
from turns import print_header, print_row

import kiln

SHAPE = [1, 64, 32, 32]


def network(layers: int) -> bytes:
    weights = np.random.default_rng(1).normal(0, 0.06, (layers, 64, 64, 3, 3)).astype(np.float32)
    nodes = []
    for i in range(layers):
        nodes.append(helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"sum{i}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"sum{i}"], [f"x{i + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, SHAPE) for i in (0, layers))
    constants = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(weights)]
    graph = helper.make_graph(nodes, "chain", [x], [y], constants)
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString())


def measure(target: str, model: bytes, sample_count: int) -> tuple[float, float, float]:
    """Seconds, added peak MiB, and the most seconds from a request to cancel until the return."""
    random = np.random.default_rng(2)  # The samples must all differ, since copies count once.
    samples = [random.uniform(-1, 1, SHAPE).astype(np.float32) for _ in range(sample_count)] or None
    polls = [time.monotonic()]

    def poll() -> bool:
        polls.append(time.monotonic())
        return False

    peak = PeakMemory()
    kiln.compile(model, {"target": target}, samples=samples, is_cancelled=poll)
    poll()
    seconds, added = polls[-1] - polls[0], peak.added_mebibytes()

    # The worst moment to ask is just after the poll that begins the longest gap. Unwinding comes on top.
    gap = max(b - a for a, b in itertools.pairwise(polls))
    deadline, asked = time.monotonic() + seconds / 3, []

    def is_late() -> bool:
        asked.append(time.monotonic())
        return asked[-1] > deadline

    with contextlib.suppress(kiln.Error):
        kiln.compile(model, {"target": target}, samples=samples, is_cancelled=is_late)
    return seconds, added, gap + time.monotonic() - asked[-1]


def main() -> None:
    print_header("Target", "Layers", "Samples", "Seconds", "Added MiB", "Most ms to cancel")
    sizes = [("cpu", 100, 0), ("cpu", 1000, 0)]
    sizes += [(target, *size) for target in ("cpu", "k210") for size in ((8, 32), (80, 32), (8, 320))]
    for target, layers, samples in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # For its own peak memory.
            seconds, mebibytes, latency = process.submit(measure, target, network(layers), samples).result()
        print_row(target, layers, samples, f"{seconds:.2f}", f"{mebibytes:.0f}", f"{latency * 1e3:.0f}")


if __name__ == "__main__":
    main()
