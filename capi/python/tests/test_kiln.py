import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import kiln

DEMO = Path(__file__).parents[3] / "examples/demo"
MODEL = DEMO / "model.onnx"
PICTURES = np.random.default_rng(0).random((8, 1, 1, 28, 28), np.float32)


@pytest.fixture(scope="module")
def program():
    return kiln.compile(MODEL).load()


def test_results_match_onnx_runtime_in_the_same_process():
    model = onnx.load(MODEL).SerializeToString()
    session = kiln.Session(kiln.compile(model).load(), threads=2)
    peer = onnxruntime.InferenceSession(model)
    for picture in PICTURES:
        np.testing.assert_allclose(session.run(picture)[0], peer.run(None, {"image": picture})[0], atol=1e-4)


@pytest.mark.parametrize("order", ["kiln, onnx, onnxruntime", "onnx, onnxruntime, kiln"])
def test_the_order_of_imports_does_not_matter(order):
    script = f"import sys, {order}; kiln.compile(sys.argv[1]); onnx.checker.check_model(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, MODEL], check=True)


def test_inputs_are_checked_and_made_dense(program):
    assert program.inputs == (kiln.TensorInfo("image", (1, 1, 28, 28), np.dtype("float32"), "NCHW", None, 0, None),)
    session = kiln.Session(program)
    (expected,) = session.run(PICTURES[0])
    for same in np.asfortranarray(PICTURES[0]), PICTURES[0].astype(np.float64), PICTURES[0].astype(">f4"):
        np.testing.assert_array_equal(session.run(image=same)[0], expected)
    for wrong in PICTURES[0].reshape(1, 28, 28, 1), PICTURES[0].astype(np.int32):
        with pytest.raises(kiln.Error, match=r"takes float32\[1, 1, 28, 28\]"):
            session.run(wrong)
    with pytest.raises(kiln.Error, match="not given"):
        session.run()
    with pytest.raises(kiln.Error, match="each once"):
        session.run(PICTURES[0], image=PICTURES[0])
    assert len(session.profile(PICTURES[0])) == len(program.info["steps"])


def test_threads_may_share_a_session(program):
    session = kiln.Session(program)
    expected = [session.run(picture) for picture in PICTURES] * 20
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(session.run, [*PICTURES] * 20)), expected)


def test_samples_from_memory_give_the_same_file_as_from_disk(tmp_path):
    np.save(tmp_path / "samples.npy", PICTURES[:, 0])
    progress = []
    artifact = kiln.compile(
        MODEL, {"output-name": "a.kmodel"}, samples=PICTURES, on_progress=lambda *p: progress.append(p)
    )
    assert artifact.data == kiln.compile(MODEL, {"target": "k210", "calibration": tmp_path / "samples.npy"}).data
    assert progress[-1] == ("generated", 1)
    artifact.save(tmp_path / "a.kmodel")
    assert kiln.Program(tmp_path / "a.kmodel").info["target"] == artifact.info["target"] == "k210"
    loss = json.loads(artifact.report("json"))["quantization"]
    assert loss["calibration_samples"] == len(PICTURES)


def test_a_stage_file_compiles_onward_and_compares(program):
    stage = kiln.compile(MODEL, {"stop-after": "optimized", "normalize": "0to1"})
    onward = kiln.compile(stage.data)
    assert onward.data == kiln.compile(MODEL, {"normalize": "0to1"}).data
    assert kiln.compare(stage.load(), onward.load(), DEMO / "test/0/0019.png")["layers"]


def test_errors_have_a_code_and_name_each_node():
    model = onnx.load(MODEL)
    model.graph.node[0].op_type, model.graph.node[0].name = "Unheard", 'первый "x"'
    told = []
    with pytest.raises(kiln.Error, match="Unheard") as caught:
        kiln.compile(model.SerializeToString(), on_diagnostic=told.append)
    assert caught.value.code is kiln.ErrorCode.UNSUPPORTED
    assert [(d.severity, d.node) for d in told] == [("error", 'первый "x"')]
    with pytest.raises(kiln.Error, match="zero byte"):
        kiln.compile(f"{MODEL}\0.txt")


def test_a_compile_stops_on_request_on_an_exception_and_on_ctrl_c():
    with pytest.raises(kiln.Error) as caught:
        kiln.compile(MODEL, is_cancelled=lambda: True)
    assert caught.value.code is kiln.ErrorCode.CANCELLED
    with pytest.raises(ZeroDivisionError):
        kiln.compile(MODEL, on_progress=lambda *_: 1 / 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    stages = []
    with pytest.raises(KeyboardInterrupt):
        kiln.compile(MODEL, on_progress=lambda stage, _: (stages.append(stage), os.kill(os.getpid(), signal.SIGINT)))
    assert stages == ["parsed"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_compiler_describes_itself():
    assert {"cpu", "k210"} <= {target["name"] for target in kiln.describe_compiler()["targets"]}
    assert set(kiln.describe_compiler()["operators"]) == {"onnx", "tflite", "caffe"}
    assert "calibration" in kiln.describe_options()["properties"]


def test_a_bad_config_file_is_an_error(tmp_path):
    with pytest.raises(kiln.Error, match=r"missing\.json"):
        kiln.compile(MODEL, {"config": tmp_path / "missing.json"})


def test_float64_keeps_its_type():
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, [2]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "negate", [x], [y])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
    values = np.array([1e300, 1 + 1e-12])
    (result,) = kiln.Session(kiln.compile(model.SerializeToString()).load()).run(values)
    assert result.tolist() == (-values).tolist()


def test_state_follows_onnx_runtime_and_can_be_saved_restored_and_reset():
    folder = DEMO.with_name("wake_word")
    frames = (np.fromfile(folder / "clip.pcm", "<i2") / 32768).astype(np.float32).reshape(-1, 1, 320)
    peer, expected = onnxruntime.InferenceSession(folder / "model.onnx"), []
    history, memory = np.zeros((1, 192), np.float32), np.zeros((1, 1, 48), np.float32)
    for frame in frames:
        score, history, memory = peer.run(None, {"audio": frame, "history": history, "memory": memory})
        expected.append([score])

    options = {"state": ["history=next_history", "memory=next_memory"]}
    session = kiln.Session(kiln.compile(folder / "model.onnx", options).load())
    scores = [session.run(frame) for frame in frames[:60]]
    other = kiln.Session(session.program)
    other.restore_state(session.save_state())
    np.testing.assert_allclose(scores + [other.run(frame) for frame in frames[60:]], expected, atol=1e-4)
    other.reset_state()
    assert other.save_state() == bytes(4 * (192 + 48))
    with pytest.raises(kiln.Error, match="960 bytes"):
        other.restore_state(b"")
