"""Times Kiln in turns with each model's own runtime, ONNX Runtime or LiteRT, on one thread in one process.

Each timed call copies the input in and the outputs out. The speed-up is the median, over the turns, of the peer's
median time divided by Kiln's in the same turn, so that it holds even while the machine's speed drifts.
"""

import argparse
import ctypes
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

MODELS = ["mlperf_resnet8_f32", "mlperf_vww_f32", "resnet20_cifar10_f32", "ultraface_rfb_320x240_f32"]
TURNS = 15
TURN_SECONDS = 0.1
TOLERANCE = 1e-3  # Of the largest magnitude.

Array = NDArray[Any]
Runner = Callable[[], list[Array]]


class Buffer(ctypes.Structure):
    """kiln_input and kiln_output."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))


def kiln_runner(library: Path, model: Path, sample: Array) -> Runner:
    kiln = ctypes.CDLL(str(library.resolve()))
    kiln.kiln_error_get_message.restype = kiln.kiln_program_get_info_json.restype = ctypes.c_char_p
    kiln.kiln_artifact_get_data.restype = ctypes.c_void_p
    kiln.kiln_artifact_get_size.restype = ctypes.c_size_t

    def call(function: Any, *arguments: object) -> None:
        function.restype = ctypes.c_void_p
        if error := function(*arguments):
            raise RuntimeError(kiln.kiln_error_get_message(ctypes.c_void_p(error)).decode())

    artifact, program, session = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call(kiln.kiln_compile_file, bytes(model), None, ctypes.byref(artifact))
    data, size = kiln.kiln_artifact_get_data(artifact), kiln.kiln_artifact_get_size(artifact)
    call(kiln.kiln_program_load_memory, ctypes.c_void_p(data), ctypes.c_size_t(size), ctypes.byref(program))
    call(kiln.kiln_session_create, program, ctypes.byref(session))
    info = json.loads(kiln.kiln_program_get_info_json(program))
    kiln.kiln_artifact_destroy(artifact)
    kiln.kiln_program_destroy(program)

    def buffers(arrays: list[Array]) -> tuple[object, object]:
        described = [Buffer(array.ctypes.data, array.nbytes) for array in arrays]
        return (Buffer * len(arrays))(*described), ctypes.c_size_t(len(arrays))

    outputs = [np.empty(output["shape"], output["dtype"]) for output in info["outputs"]]
    arguments = (session, *buffers([sample]), *buffers(outputs))

    def run() -> list[Array]:
        call(kiln.kiln_session_run, *arguments)
        return outputs

    return run


def onnx_runner(model: Path, sample: Array) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: sample}
    return lambda: session.run(None, feed)


def litert_runner(model: Path, sample: Array) -> Runner:
    interpreter = Interpreter(str(model), num_threads=1)  # XNNPACK is on by default.
    interpreter.allocate_tensors()
    input_index = interpreter.get_input_details()[0]["index"]
    output_indices = [output["index"] for output in interpreter.get_output_details()]

    def run() -> list[Array]:
        interpreter.set_tensor(input_index, sample)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in output_indices]

    return run


def median_ms(run: Runner) -> float:
    times = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare(library: Path, folder: Path) -> str:
    sample = np.load(folder / "case_0/input_0.npy")
    is_onnx = (folder / "model.onnx").exists()
    model = folder / ("model.onnx" if is_onnx else "model.tflite")
    peer = (onnx_runner if is_onnx else litert_runner)(model, sample)
    kiln = kiln_runner(library, model, sample)
    for ours, theirs in zip(kiln(), peer(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * np.abs(theirs).max())

    turns = [(median_ms(kiln), median_ms(peer)) for _ in range(TURNS)]
    kiln_ms, peer_ms = (statistics.median(times) for times in zip(*turns, strict=True))
    speedup = statistics.median(theirs / ours for ours, theirs in turns)
    peer_name = "ONNX Runtime" if is_onnx else "LiteRT"
    return f"| {folder.name} | {peer_name} | {peer_ms:.3f} | {kiln_ms:.3f} | {speedup:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libkiln.so")
    parser.add_argument("zoo", type=Path, help="a folder for each model, with model.* and case_0/input_0.npy")
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    print("| Model | Peer | Peer ms | Kiln ms | Speed-up |\n|---|---|--:|--:|--:|")
    for name in arguments.models:
        print(compare(arguments.library, arguments.zoo / name), flush=True)


if __name__ == "__main__":
    main()
