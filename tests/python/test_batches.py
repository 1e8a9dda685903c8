"""A network that takes several pictures at once gives what it gives for each alone."""

import numpy as np
import pytest
from detectors import Builder, ask, command, save_pictures, yolo_v5

PIXELS = ("--normalize", "0to1")


@pytest.fixture
def folder(tmp_path):
    for name, count in [("0", 4), ("1", 7)]:
        save_pictures(tmp_path / "pictures" / name, count)
    b = Builder()
    b.save(tmp_path / "scores.onnx", b.op("Flatten", b.conv(b.features()[1], 8, 2, 2)), batch="n")
    yolo_v5(tmp_path / "boxes.onnx", batch="n")
    return tmp_path


def compile_both(folder, model, *options):
    for batch in (1, 4):
        command(folder, "compile", model, *PIXELS, "--dim", f"n={batch}", *options, "-o", f"{batch}.kiln")


def test_run_and_eval_go_picture_by_picture(folder):
    compile_both(folder, "scores.onnx")
    for batch in (1, 4):
        command(folder, "run", f"{batch}.kiln", "pictures", "-o", f"out{batch}")
    alone, together = (np.load(folder / f"out{batch}/output_0.npy") for batch in (1, 4))
    assert together.shape == (11, 4)
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert (folder / "out4/output_files.txt").read_text() == (folder / "out1/output_files.txt").read_text()
    scores = ask(folder, "eval", "4.kiln", "--data", "pictures", "--reference", "1.kiln")[0]
    assert (scores["samples"], scores["agreement"]) == (11, 1)
    assert scores["top1"] == pytest.approx(np.mean(alone.argmax(1) == [0] * 4 + [1] * 7))


def test_an_array_of_one_whole_batch_is_one_sample(folder):
    compile_both(folder, "scores.onnx")
    for count, shapes in [(4, [[4, 4]]), (6, [[1, 4]] * 6)]:
        np.save(folder / "x.npy", np.zeros((count, 3, 32, 64), np.uint8))
        assert [line["outputs"][0]["shape"] for line in ask(folder, "run", "4.kiln", "x.npy")] == shapes


def test_calibration_takes_pictures_in_batches(folder):
    command(folder, "compile", "scores.onnx", *PIXELS, "--dim", "n=4", "--calibration", "pictures", "-o", "4.kiln")
    scores = ask(folder, "eval", "4.kiln", "--data", "pictures", "--reference", "scores.onnx", "--dim", "n=1")[0]
    assert scores["cosine"] > 0.99


def test_each_picture_has_its_own_boxes(folder):
    compile_both(folder, "boxes.onnx", "--detect", "auto")
    alone, together = (ask(folder, "run", f"{batch}.kiln", "pictures") for batch in (1, 4))
    assert len({str(line["detections"]) for line in alone}) == 7
    for one, other in zip(alone, together, strict=True):
        assert [box["class"] for box in one["detections"]] == [box["class"] for box in other["detections"]]
        np.testing.assert_allclose(*([box["box"] for box in line["detections"]] for line in (one, other)), atol=1e-2)
    assert ask(folder, "eval", "4.kiln", "--data", "pictures", "--reference", "1.kiln")[0]["agreement"] == 1


def test_a_calibrated_detector_takes_a_batch_only_on_the_cpu(folder):
    options = ("boxes.onnx", *PIXELS, "--dim", "n=4", "--detect", "auto", "--calibration", "pictures")
    command(folder, "compile", *options, "-o", "4.kiln")
    assert (
        ask(folder, "eval", "4.kiln", "--data", "pictures", "--reference", "boxes.onnx", "--dim", "n=1")[0]["agreement"]
        > 0.8
    )
    assert "batch of 1" in command(folder, "compile", *options, "-o", "4.kmodel", status=1).stderr


def test_outputs_without_the_batch_are_not_shared_out(folder):
    b = Builder()
    b.save(folder / "sum.onnx", b.op("ReduceMean", b.features()[1], axes=[0]), batch=4)
    assert "whole batches" in command(folder, "run", "sum.onnx", "pictures", *PIXELS, status=1).stderr


def test_each_value_of_a_short_vector_is_judged_in_a_batch_too(folder):
    b = Builder()
    weights = b.random.normal(0, 0.1, (64, 4)) * [1000, 1000, 1000, 1]
    b.save(folder / "values.onnx", b.op("MatMul", b.op("Flatten", b.features()[1]), weights), batch=8)
    save_pictures(folder / "many", 80)
    command(folder, "compile", "values.onnx", *PIXELS, "--calibration", "many", "-o", "8.kiln")
    command(folder, "run", "8.kiln", "many", "-o", "actual")
    command(folder, "run", "values.onnx", "many", *PIXELS, "-o", "expected")
    actual, expected = (np.load(folder / name / "output_0.npy") for name in ("actual", "expected"))
    assert ((actual - expected).std(0) < 0.2 * expected.std(0)).all()


def test_a_kmodel_takes_pictures_in_batches(folder):
    command(folder, "compile", "scores.onnx", *PIXELS, "--dim", "n=4", "--calibration", "pictures", "-o", "4.kmodel")
    scores = ask(folder, "eval", "4.kmodel", "--data", "pictures", "--reference", "scores.onnx", "--dim", "n=1")[0]
    assert scores["samples"] == 11 and scores["cosine"] > 0.99


def test_a_stack_is_cut_into_batches_of_a_listed_size(folder):
    command(folder, "compile", "scores.onnx", *PIXELS, "--dim", "n=1,4", "-o", "net.kiln")
    np.save(folder / "x.npy", np.zeros((6, 3, 32, 64), np.uint8))
    assert len(ask(folder, "run", "net.kiln", "x.npy")) == 6
    assert "are n" in command(folder, "run", "net.kiln", "x.npy", "--dim", "m=4", status=2).stderr
