"""Times one call of networks with state or recurrent layers, on one thread, in turns with each file's own runtime.

streaming.py BUILD CASES
"""

import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
from runners import Array, Kiln, Run, litert
from turns import print_header, print_row, take_turns


@dataclass
class Case:
    """A folder with a model, and the inputs of some calls stacked in input_N.npy."""

    title: str
    file: str
    tolerance: float  # Of the largest magnitude.
    state: dict[str, str] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)


SILERO_OPTIONS: dict[str, object] = {"input-shape": ["input=1x576", "state=2x1x128"], "constant": ["sr=16000"]}
LSTM = Case("Keras LSTMs of 100 steps", "keras_lstm_int8/model.tflite", 1e-3)
CASES = (
    Case("microWakeWord", "wake_word/model.tflite", 0.1),
    Case("Silero VAD", "silero_vad/model.onnx", 1e-3, {"state": "stateN"}, SILERO_OPTIONS),
    Case("DTLN", "dtln/model.onnx", 1e-3, {"input_3": "tf_op_layer_stack_2"}),
    LSTM,
)


def first_call(model: Path, index: int) -> Array:
    return np.array(np.load(model.with_name(f"input_{index}.npy"))[0])


def onnx_runtime_with_state(model: Path, state: dict[str, str]) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {info.name: first_call(model, i) for i, info in enumerate(session.get_inputs())}
    feed |= {name: np.zeros_like(feed[name]) for name in state}
    wanted = [session.get_outputs()[0].name, *state.values()]

    def run() -> list[Array]:
        result, *next_state = session.run(wanted, feed)
        feed.update(zip(state, next_state, strict=True))
        return [result]

    return run


def main(build: Path, folder: Path, scratch: Path) -> None:
    kiln, file = Kiln(build / "lib/libkiln.so"), scratch / "net.kiln"

    def load(case: Case, **more: object) -> tuple[Run, Array]:
        model = folder / case.file
        kiln.compile(model, file, case.options | more | {"state": [f"{a}={b}" for a, b in case.state.items()]})
        sample = first_call(model, 0)[None] if case is LSTM else first_call(model, 0)
        return kiln.load(file, sample, 1), sample

    print_header("Model", "Kiln µs", "Own runtime µs", "Speed-up")
    speedups = []
    for case in CASES:
        model, (ours, sample) = folder / case.file, load(case)
        theirs = onnx_runtime_with_state(model, case.state) if model.suffix == ".onnx" else litert()(model, sample, 1)
        calls = np.array([(ours()[0].astype(float), theirs()[0]) for _ in range(20)])
        if not np.abs(calls[:, 0] - calls[:, 1]).max() <= case.tolerance * max(1, np.abs(calls[:, 1]).max()):
            sys.exit(f"Kiln and the file's own runtime disagree on {case.title}")
        (our_ms, _), (their_ms, speedup) = take_turns([ours, theirs])
        speedups.append(speedup)
        print_row(case.title, f"{1000 * our_ms:.1f}", f"{1000 * their_ms:.1f}", f"{speedup:.2f}x")
    print(f"\nGeometric mean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x.")

    floats, float_bytes = load(LSTM)[0], file.stat().st_size
    integers = load(LSTM, calibration=str((folder / LSTM.file).with_name("calibration.npy")))[0]
    speedup, share = take_turns([integers, floats])[1][1], file.stat().st_size / float_bytes
    print(f"In int8 the LSTMs are {speedup:.2f}x as fast as in float, in a file of {share:.0%} of the size.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
