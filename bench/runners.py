"""Kiln and its peers behind one interface. Each run copies the input in and the outputs out.

A peer is imported only when it is asked for, so that a process can be measured with nothing else in it.
"""

import ctypes
import importlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Run = Callable[[], list[Array]]
Loader = Callable[[Path, Array, int], Run]  # From a file, its input and the number of threads.


class Buffer(ctypes.Structure):
    """kiln_input and kiln_output."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))


class Kiln:
    """libkiln.so."""

    def __init__(self, library: Path) -> None:
        self.api = ctypes.CDLL(str(library.resolve()))
        self.api.kiln_error_get_message.restype = ctypes.c_char_p

    def call(self, function: Any, *arguments: object) -> None:
        function.restype = ctypes.c_void_p
        if error := function(*arguments):
            raise self.failure(error)

    def failure(self, error: int) -> RuntimeError:
        return RuntimeError(self.api.kiln_error_get_message(ctypes.c_void_p(error)).decode())

    def create(self, function: Any, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(function, *arguments, ctypes.byref(handle))
        return handle

    def compile(self, model: Path, output: Path, settings: dict[str, object] | None = None) -> None:
        options = self.create(self.api.kiln_options_create)
        self.call(self.api.kiln_options_set_json, options, json.dumps(settings or {}).encode(), None)
        artifact = self.create(self.api.kiln_compile_file, bytes(model), options, None)
        self.api.kiln_options_destroy(options)
        self.call(self.api.kiln_artifact_save, artifact, bytes(output))
        self.api.kiln_artifact_destroy(artifact)

    def load(self, file: Path, sample: Array, threads: int) -> Run:
        api = self.api
        program = self.create(api.kiln_program_load_file, bytes(file))
        session = self.create(api.kiln_session_create, program)
        description = self.create(api.kiln_program_describe, program)
        info = json.loads(ctypes.string_at(description))
        api.kiln_string_destroy(description)
        api.kiln_program_destroy(program)
        if threads > 1:
            pool = self.create(api.kiln_thread_pool_create, ctypes.c_size_t(threads))
            self.call(api.kiln_session_set_thread_pool, session, pool)
            api.kiln_thread_pool_destroy(pool)

        def buffers(arrays: list[Array]) -> tuple[object, object]:
            described = [Buffer(array.ctypes.data, array.nbytes) for array in arrays]
            return (Buffer * len(arrays))(*described), ctypes.c_size_t(len(arrays))

        outputs = [np.empty(output["shape"], output["dtype"]) for output in info["outputs"]]
        arguments = (session, *buffers([sample]), *buffers(outputs))

        run_session = api.kiln_session_run
        run_session.restype = ctypes.c_void_p

        def run() -> list[Array]:
            if error := run_session(*arguments):
                raise self.failure(error)
            return outputs

        return run


def onnx_runtime() -> Loader:
    module = importlib.import_module("onnxruntime")

    def load(model: Path, sample: Array, threads: int) -> Run:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        session = module.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: sample}
        return lambda: session.run(None, feed)

    return load


def litert() -> Loader:
    module = importlib.import_module("ai_edge_litert.interpreter")

    def load(model: Path, sample: Array, threads: int) -> Run:
        interpreter = module.Interpreter(str(model), num_threads=threads)  # XNNPACK is on by default.
        interpreter.allocate_tensors()
        input_index = interpreter.get_input_details()[0]["index"]
        output_indices = [output["index"] for output in interpreter.get_output_details()]

        def run() -> list[Array]:
            interpreter.set_tensor(input_index, sample)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in output_indices]

        return run

    return load


def openvino() -> Loader:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or importing would report itself.
    module = importlib.import_module("openvino")

    def load(file: Path, sample: Array, threads: int) -> Run:
        core = module.Core()
        model = core.read_model(file)
        model.reshape(list(sample.shape))
        # By default it would compute in bfloat16 where the processor has that.
        settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        request.set_input_tensor(module.Tensor(sample, shared_memory=True))
        request.infer()
        outputs = [tensor.data for tensor in request.output_tensors]
        infer = super(
            type(request), request
        ).infer  # Without the wrapper's conversions, which take tens of microseconds.

        def run() -> list[Array]:
            infer({}, True, False)
            return outputs

        return run

    return load


@dataclass(frozen=True)
class Peer:
    name: str
    suffixes: tuple[str, ...]
    start: Callable[[], Loader]


# A file's own runtime comes first.
PEERS = (
    Peer("ONNX Runtime", (".onnx",), onnx_runtime),
    Peer("LiteRT", (".tflite",), litert),
    Peer("OpenVINO", (".onnx", ".tflite"), openvino),
)
