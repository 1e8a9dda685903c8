"""The scripts for MaixPy and CanMV, under MicroPython, with the firmware's modules stood in for by those in board/."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from detectors import NAMES, Builder, ask, command, save_pictures, yolo_v5, yolo_v8

pytestmark = [
    pytest.mark.skipif(shutil.which("micropython") is None, reason="micropython is not installed"),
    pytest.mark.parametrize("firmware", ["maixpy", "canmv"]),
]


def compile_for(folder, firmware, *options):
    (folder / "picture.bin").write_bytes(save_pictures(folder / "images")[0].transpose(2, 0, 1).tobytes())
    calibration = ["--normalize", "0to1", "--calibration", "images", "--skip-method", "check"]
    command(folder, "compile", "m.onnx", *calibration, "--firmware", firmware, *options, "-o", "net.kmodel")


def on_board(folder, expression):
    script = Path(__file__).parent / "board" / "run_script.py"
    done = subprocess.run(["micropython", script, expression], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout.splitlines()[-1])


def check_detections(found, expected):
    assert len(found) == len(expected) > 2
    for (*box, score, chosen, keypoints), one in zip(found, expected, strict=True):
        numbers = [*one["box"], one["score"], one["class"], *np.ravel(one.get("keypoints", []))]
        assert [*box, score, chosen, *np.ravel(keypoints)] == pytest.approx(numbers, abs=1e-3)


@pytest.mark.parametrize("form", ["kmodel-v3", "kmodel-v4"])
@pytest.mark.parametrize("family", ["v5", "pose"])
def test_a_script_finds_what_kiln_run_does(tmp_path, firmware, family, form):
    yolo_v5(tmp_path / "m.onnx") if family == "v5" else yolo_v8(tmp_path / "m.onnx", keypoints=2)
    compile_for(tmp_path, firmware, "--detect", "auto", "--score-threshold", "0.15", "--format", form)
    labels, found = on_board(tmp_path, "LABELS, find(load(), picture())")
    assert labels == NAMES
    check_detections(found, ask(tmp_path, "run", "net.kmodel", "images/00.png")[0]["detections"])


@pytest.mark.parametrize("anchors", [3, 5])
def test_a_yolo_v2_head_goes_to_the_firmware_where_that_can_decode_it(tmp_path, firmware, anchors):
    b = Builder()
    b.save(tmp_path / "m.onnx", b.conv(b.features()[0], 8, anchors * 8))
    sizes = ",".join(f"{6 + 4 * i}x{20 - 2 * i}" for i in range(anchors))
    options = ["--detect", "box,objectness,classes", "--strides", "8", "--anchors", sizes, "--iou-threshold", "1"]
    options += ["--score", "sigmoid(objectness) * softmax(class)", "--box-centre", "stride * (sigmoid(t) + cell)"]
    compile_for(
        tmp_path,
        firmware,
        *options,
        "--box-size",
        "exp(t) * anchor",
        "--score-threshold",
        "0.2",
        "--format",
        "kmodel-v4",
    )
    assert ("init_yolo2" in (tmp_path / "net.py").read_text()) == (firmware == "canmv" or anchors == 5)
    found = sorted(on_board(tmp_path, "find(load(), picture())"), key=lambda one: -one[4])
    check_detections(found, ask(tmp_path, "run", "net.kmodel", "images/00.png")[0]["detections"])


@pytest.mark.parametrize("as_bytes", [[], ["--quantize-output"]])
def test_a_classifier_names_its_class(tmp_path, firmware, as_bytes):
    b = Builder()
    b.save(tmp_path / "m.onnx", b.op("Flatten", b.conv(b.op("GlobalMaxPool", b.features()[1]), 8, 3)))
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    compile_for(tmp_path, firmware, "--class-file", "names.txt", *as_bytes)
    output = ask(tmp_path, "run", "net.kmodel", "images/00.png")[0]["outputs"][0]
    assert output["label"] == NAMES[np.argmax(output["values"])]
    assert on_board(tmp_path, "describe(run(load(), picture()))") == f"{output['label']} {max(output['values']):.2f}"


def test_a_class_that_a_tail_picks_is_not_guessed(tmp_path, firmware):
    b = Builder()
    scores = b.op("Flatten", b.conv(b.op("GlobalMaxPool", b.features()[1]), 8, 3))
    for name, op in (("other", "ArgMax"), ("m", "ArgMin")):
        b.save(tmp_path / f"{name}.onnx", b.op(op, scores, axis=1), dtype=onnx.TensorProto.INT64)
    compile_for(tmp_path, firmware, "--class-names", "zebra,yak,xerus")
    assert not {"zebra", "yak", "xerus"} & set(on_board(tmp_path, "describe(run(load(), picture()))").split())

    command(tmp_path, "run", "net.kmodel", "images", "-o", "out")
    classes = np.load(tmp_path / "out" / "output_0.npy").ravel()
    assert ["zebra", "yak", "xerus"][classes[0]] in command(tmp_path, "run", "net.kmodel", "images/00.png").stdout
    np.save(tmp_path / "y.npy", np.where(np.arange(12) < 9, classes, (classes + 1) % 3))
    scores = ask(tmp_path, "eval", "net.kmodel", "--data", "images", "--labels", "y.npy", "--reference", "other.onnx")
    assert (scores[0]["top1"], scores[0]["agreement"]) == (0.75, 0)


def test_floats_go_in_as_a_list_with_the_state(tmp_path, firmware):
    text = "net (float[1,4] x, float[1,4] s) => (float[1,4] y, float[1,4] t) { t = Add(x, s) y = Mul(t, t) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 13]>' + text), tmp_path / "m.onnx")
    command(tmp_path, "compile", "m.onnx", "--state", "s=t", "--strip", "--firmware", firmware, "-o", "net.kmodel")
    found = on_board(tmp_path, "[step(load(), [1.0, 2.0, 3.0, 4.0])[0][2] for _ in range(3)]")
    assert found == [9, 36, 81]
