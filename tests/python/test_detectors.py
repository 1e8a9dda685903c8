"""`--detect auto` against ONNX Runtime on the whole export, and `kiln eval` against pycocotools."""

import json
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from detectors import HEIGHT, NAMES, WIDTH, ask, command, save_pictures, yolo_v5, yolo_v8
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

AUTO = ["--detect", "auto", "--normalize", "0to1"]


@pytest.mark.parametrize("family", ["v5", "v8", "pose", "normalised"])
def test_every_cell_is_decoded_as_the_export_does(tmp_path, family):
    path, unit = tmp_path / "m.onnx", (float(WIDTH), float(HEIGHT)) if family == "normalised" else (1.0, 1.0)
    yolo_v5(path) if family == "v5" else yolo_v8(path, 2 if family == "pose" else 0, unit)
    pixels = save_pictures(tmp_path / "images", 1).transpose(0, 3, 1, 2).astype(np.float32) / 255
    rows = onnxruntime.InferenceSession(path).run(None, {"images": pixels})[0][0]
    rows = np.hstack([rows[:, :4], rows[:, 4:5] * rows[:, 5:]]) if family == "v5" else rows.T
    rows = rows[np.argsort(-rows[:, 4:7].max(1), kind="stable")]

    config = command(tmp_path, "config", path, *AUTO, "--nms", "none", "--score-threshold", "0").stdout
    (tmp_path / "config.json").write_text(config)
    assert json.loads(config)["class-names"] == NAMES
    for options in ([*AUTO, "--nms", "none", "--score-threshold", "0"], ["--config", "config.json"]):
        found = ask(tmp_path, "run", path, "images", *options)[0]["detections"]
        assert [one["label"] for one in found] == [NAMES[i] for i in rows[:, 4:7].argmax(1)]
        np.testing.assert_allclose([one["score"] for one in found], rows[:, 4:7].max(1), atol=1e-5)
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) * (unit * 2)
        np.testing.assert_allclose([one["box"] for one in found], corners, atol=1e-3)
        np.testing.assert_allclose([np.ravel(one.get("keypoints", [])) for one in found], rows[:, 7:], atol=1e-3)


def test_a_quantised_export_is_cut_before_its_decoding_is_rounded(tmp_path):
    pixels = save_pictures(tmp_path / "images").transpose(0, 3, 1, 2).astype(np.float32) / 255
    samples = iter({"images": one[None]} for one in pixels)
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    quantize_static(yolo_v8(tmp_path / "m.onnx"), tmp_path / "q.onnx", reader)
    for name in "mq":
        command(tmp_path, "compile", f"{name}.onnx", *AUTO, "-o", f"{name}.kiln")
    assert ask(tmp_path, "eval", "q.kiln", "--data", "images", "--reference", "m.kiln")[0]["agreement"] > 0.85


def test_a_dynamically_quantised_export_is_recognised(tmp_path):
    save_pictures(tmp_path / "images")
    quantize_dynamic(yolo_v8(tmp_path / "m.onnx"), tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    for name in "mq":
        command(tmp_path, "compile", f"{name}.onnx", *AUTO, "-o", f"{name}.kiln")
    assert ask(tmp_path, "eval", "q.kiln", "--data", "images", "--reference", "m.kiln")[0]["agreement"] > 0.85


def test_a_decoding_that_only_looks_alike_is_refused(tmp_path):
    path = yolo_v5(tmp_path / "m.onnx", offset=0.25)
    assert "cannot tell" in command(tmp_path, "compile", path, *AUTO, "-o", "m.kiln", status=1).stderr
    assert "--detect auto" not in command(tmp_path, "compile", path, "-o", "m.kiln").stderr


def test_a_decoding_that_stays_is_noted(tmp_path):
    assert "--detect auto" in command(tmp_path, "compile", yolo_v8(tmp_path / "m.onnx"), "-o", "m.kiln").stderr


def test_mean_average_precision_is_cocos(tmp_path):
    save_pictures(tmp_path / "images")
    command(tmp_path, "compile", yolo_v8(tmp_path / "m.onnx"), *AUTO, "-o", "m.kiln")
    (tmp_path / "labels").mkdir()
    random, objects, results = np.random.default_rng(2), [], []
    for i, picture in enumerate(ask(tmp_path, "run", "m.kiln", "images", "--set", "score_threshold=0.001")):
        lines = []
        for one in picture["detections"]:
            box = np.clip(one["box"], 0, (WIDTH, HEIGHT) * 2)
            box[2:] -= box[:2]
            results.append({"image_id": i, "category_id": one["class"], "bbox": list(box), "score": one["score"]})
            if i == 0 or random.random() > one["score"]:
                continue
            box[2:] *= random.uniform(0.6, 1, 2)
            objects.append({**results[-1], "bbox": list(box), "id": len(objects) + 1, "area": 1, "iscrowd": 0})
            numbers = np.append(box[:2] + box[2:] / 2, box[2:]) / ((WIDTH, HEIGHT) * 2)
            lines.append(" ".join(map(str, [one["class"], *numbers])))
        if lines:
            (tmp_path / "labels" / f"{i:02}.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    truth = COCO()
    images, categories = ([{"id": i} for i in range(count)] for count in (12, 3))
    truth.dataset = {"info": {}, "images": images, "categories": categories, "annotations": objects}
    truth.createIndex()
    peer = COCOeval(truth, truth.loadRes(results), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()

    scores = ask(tmp_path, "eval", "m.kiln", "--data", "images")[0]
    assert 0.1 < scores["map50"] < 0.9
    assert (scores["map50_95"], scores["map50"]) == pytest.approx(peer.stats[:2], abs=2e-3)
    (tmp_path / "labels" / "00.txt").write_text("0 12 8 20 10")
    assert "00.txt" in command(tmp_path, "eval", "m.kiln", "--data", "images", status=1).stderr


def test_boxes_are_compared_with_a_reference_in_any_form(tmp_path):
    save_pictures(tmp_path / "images")
    yolo_v8(tmp_path / "m.onnx")
    command(tmp_path, "compile", "m.onnx", *AUTO, "-o", "m.kiln")
    command(tmp_path, "compile", "m.onnx", *AUTO, "--calibration", "images", "--max-error", "9", "-o", "m.kmodel")

    def boxes(file, reference):
        return ask(tmp_path, "eval", file, "--data", "images", "--reference", reference)[0]

    count = sum(len(picture["detections"]) for picture in ask(tmp_path, "run", "m.kiln", "images"))
    same, quantised = boxes("m.kiln", "m.onnx"), boxes("m.kmodel", "m.onnx")
    assert same["agreement"] == 1 and same["boxes"]["expected"] == quantised["boxes"]["expected"] == count > 12
    assert quantised["agreement"] > 0.85 and quantised["cosine"] > 0.99
    assert boxes("m.kmodel", "m.kiln")["boxes"] == quantised["boxes"]
    assert boxes("m.kiln", yolo_v5(tmp_path / "other.onnx"))["agreement"] < 0.5
