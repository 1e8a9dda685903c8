"""Times the larger networks in turns with ONNX Runtime and OpenVINO, and MiniLM on sentences of many lengths.

large_networks.py EXPORTS DATA
"""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from peak_memory import PeakMemory
from runners import PEERS, Array
from turns import print_header, print_row, take_turns

import kiln

Feed = dict[str, Array]
Runner = Callable[[Feed], Array]
PICTURE = (1, 3, 224, 224)
SHAPES = dict.fromkeys(["resnet18", "resnet50", "mobilenet_v3_small", "efficientnet_lite0", "dinov2_small"], PICTURE)
OTHER_SHAPES = {"whisper_tiny": (1, 80, 3000), "yolov5n": (1, 3, 224, 320), "yolov8n": (1, 3, 224, 320)}


def start_kiln(file: Path, threads: int) -> Runner:
    session = kiln.Session(kiln.Program(file), threads)
    return lambda feed: session.run(*feed.values())[0]


def start_onnx_runtime(model: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its idle threads would otherwise take a core from the next runtime's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [info.name for info in session.get_inputs()]
    return lambda feed: session.run(None, dict(zip(names, feed.values(), strict=True)))[0]


def start_openvino(model: Path, threads: int) -> Runner:
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = importlib.import_module("openvino").Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(list(feed.values()), share_inputs=True, share_outputs=True)[0]


STARTS = {"Kiln": start_kiln, "ONNX Runtime": start_onnx_runtime, "OpenVINO": start_openvino}


def sentence(length: int) -> Feed:
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def check_agreement(ours: Array, theirs: Array, tolerance: float, title: str) -> None:
    if not np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs):
        sys.exit(f"Kiln and ONNX Runtime disagree on {title}")


def time_model(model: Path, title: str, feed: Feed, file: Path, tolerance: float = 1e-4) -> list[float]:
    """Prints a row, and gives the speed-up over the faster peer on one thread and on two."""
    kiln.compile(model, {"dim": ["sequence_length=128"]} if "input_ids" in feed else {}).save(file)
    cells, speedups = [], []
    for threads in (1, 2):
        runners = [start(file if name == "Kiln" else model, threads) for name, start in STARTS.items()]
        check_agreement(runners[0](feed), runners[1](feed), tolerance, title)
        (ms, _), *peers = take_turns([partial(run, feed) for run in runners], 7, 0.15)
        cells += [f"{ms:.1f}", *(f"{speedup:.2f}x" for _, speedup in peers)]
        speedups.append(min(speedup for _, speedup in peers))
    print_row(title, *cells, f"{file.stat().st_size / model.stat().st_size:.2f}")
    return speedups


def time_models(exports: Path, data: Path, file: Path) -> None:
    columns = ["vs ONNX Runtime", "vs OpenVINO"]
    print_header("Model", "Kiln ms", *columns, "Two threads, ms", *columns, "File over `.onnx`")
    speedups = []
    for name, shape in (SHAPES | OTHER_SHAPES).items():
        model = data / "cases/k210" / name / "model.onnx" if name.startswith("yolo") else exports / f"{name}.onnx"
        speedups.append(time_model(model, name, {"x": np.random.default_rng(0).random(shape, np.float32)}, file))
    speedups.append(time_model(exports / "minilm.onnx", "minilm, 128 tokens", sentence(128), file))
    # One value that rounds the other way changes every later scale.
    time_model(exports / "minilm_quantized.onnx", "minilm_quantized", sentence(128), file, 0.1)
    one, two = (statistics.geometric_mean(column) for column in zip(*speedups, strict=True))
    print(f"\nThe float models' geometric mean against the faster peer: {one:.2f}x, and on two threads {two:.2f}x.")


def time_sentences(model: Path, file: Path) -> None:
    kiln.compile(model, {"dim": ["sequence_length=any"]}).save(file)
    runners, seconds = [start_kiln(file, 1), start_onnx_runtime(model, 1)], [0.0, 0.0]
    for length in np.random.default_rng(0).integers(3, 257, 1000):
        feed, results = sentence(int(length)), []
        for i, run in enumerate(runners):
            start = time.perf_counter()
            results.append(run(feed))
            seconds[i] += time.perf_counter() - start
        check_agreement(results[0], results[1], 1e-4, f"{length} tokens")
    program, start = kiln.Program(file).specialize(1), time.perf_counter()
    for length in range(2, 52):
        program.specialize(length)
    print(f"\n1,000 sentences take {seconds[0]:.1f} s, and {seconds[1]:.1f} s in ONNX Runtime.")
    print(f"A new size takes {20 * (time.perf_counter() - start):.0f} ms.")


def time_first_results(model: Path, file: Path) -> None:
    kiln.compile(model, {"dim": ["sequence_length=128"]}).save(file)
    print_header("MiniLM's first result", "ms", "MiB")
    for name in STARTS:
        command = [sys.executable, __file__, "--first-result", name, str(file if name == "Kiln" else model)]
        runs = [[float(word) for word in subprocess.check_output(command).split()] for _ in range(5)]
        print_row(name, *(f"{statistics.median(column):.0f}" for column in zip(*runs, strict=True)))


def print_first_result(name: str, file: Path) -> None:
    peak, start = PeakMemory(), time.perf_counter()
    STARTS[name](file, 1)(sentence(128))
    print(1000 * (time.perf_counter() - start), peak.added_mebibytes())


def main(exports: Path, data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "net.kiln"
        time_models(exports, data, file)
        time_sentences(exports / "minilm.onnx", file)
        time_first_results(exports / "minilm.onnx", file)


if __name__ == "__main__":
    for peer in PEERS:
        if peer.name in STARTS:
            peer.start()
    if sys.argv[1] == "--first-result":
        print_first_result(sys.argv[2], Path(sys.argv[3]))
    else:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
