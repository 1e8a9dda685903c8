"""Results whose lengths depend on the data, and the ends of detectors, against ONNX Runtime."""

import numpy as np
import pytest
from against_runtime import check, floats, integers, model_of
from detectors import ask

import kiln

NUMBERS = {name: np.array([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "five": 5, "rest": -1}.items()}
KEPT = "mask = Greater(score, least) kept = Compress<axis = 0>(x, mask)"


@pytest.mark.parametrize("least", [-2, 0, 0.8, 2])
@pytest.mark.parametrize(
    "then",
    [
        "y = Exp(kept)",
        "y = Transpose(kept)",
        "y = Reshape(kept, rest)",
        "y = Concat<axis = 0>(kept, x, kept)",
        "y = Slice(kept, one, five)",
        "y = Slice(kept, zero, rest)",
        "y = ReduceSum(kept, zero)",
        "y = ReduceSum(kept, one)",
        "y = Softmax<axis = 0>(kept)",
        "y = MatMul(kept, weights)",
        "y = NonZero(kept)",
        "s = Shape(kept) y = ConstantOfShape<value = float[1] {2}>(s)",
        "s = Shape<end = 1>(kept) n = Squeeze(s) a = Squeeze(zero) b = Squeeze(one) y = Range(a, n, b)",
        "s = Shape<end = 1>(kept) k = Min(s, five) y, i = TopK<axis = 0>(kept, k)",
        "i = NonZero(mask) j = Transpose(i) twice = Add(kept, kept) y = ScatterND(x, j, twice)",
    ],
)
def test_operators_follow_an_open_length(then, least):
    constants = NUMBERS | {"least": np.float32(least), "weights": floats(3, 4)}
    check(f"{KEPT} {then}", {"x": floats(12, 3), "score": floats(12)}, constants)


@pytest.mark.parametrize(
    "then",
    [
        "y = ArgMax(kept)",
        "y = Hardmax<axis = 0>(kept)",
        "y = ReduceMax(kept, zero)",
        "y = Gather(kept, rest)",
        "y = GatherElements(kept, row)",
        "y = GatherND(kept, pairs)",
        "u = Gather(x, zero) y = ScatterElements(kept, row, u)",
        "u = Slice(score, zero, two) y = ScatterND(kept, pairs, u)",
    ],
)
def test_the_end_of_an_open_axis_is_that_of_its_used_part(then):
    constants = NUMBERS | {
        "least": np.float32(0),
        "row": np.array([[-1, 0, -5]]),
        "pairs": np.array([[-1, 0], [-5, -1]]),
    }
    check(f"{KEPT} {then}", {"x": floats(12, 3, high=0), "score": np.float32([1, -1, 1] * 4)}, constants)


@pytest.mark.parametrize(("centres", "most", "least"), [(0, 1000, 0.3), (1, 4, 0.3), (0, 10, 2)])
def test_suppression_and_what_detectors_gather_after_it(centres, most, least):
    body = f"""
        rows = NonMaxSuppression<center_point_box = {centres}>(boxes, scores, most, iou, least)
        picked = GatherND(scores, rows)
        places = Gather<axis = 1>(rows, sample_and_box)
        y = GatherND(boxes, places)
    """
    constants = {"most": np.array([most]), "iou": np.float32([0.3]), "least": np.float32([least])}
    inputs = {"boxes": floats(2, 90, 4, low=0), "scores": floats(2, 3, 90, low=0)}
    check(body, inputs, constants | {"sample_and_box": np.array([0, 2])}, "y, picked, rows")


@pytest.mark.parametrize("ratio", [0, 2])
def test_regions_of_an_open_number_are_aligned(ratio):
    body = f"""
        {KEPT} samples = Compress<axis = 0>(owners, mask)
        y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = {ratio}, spatial_scale = 0.5>
            (map, kept, samples)
    """
    corners = floats(12, 2, low=-2, high=12)
    regions = np.concatenate([corners, corners + floats(12, 2, low=0, high=12)], 1)
    inputs = {"x": regions, "score": floats(12), "map": floats(2, 3, 9, 8), "owners": integers(12, high=2)}
    check(body, inputs, {"least": np.float32(0)})


@pytest.mark.parametrize("x", [[0, 0, 1, 0], [1, 1, 1, 1]])
@pytest.mark.parametrize("then", ["y = Add(places, tens)", "y = Max(tens, places, tens)"])
def test_a_list_of_one_broadcasts_against_a_tensor_as_long_as_its_capacity(then, x):
    check(f"places = NonZero(x) {then}", {"x": np.float32(x)}, {"tens": np.array([10, 0, 30, 40])})


def test_a_rank_that_depends_on_the_data_is_refused():
    with pytest.raises(kiln.Error, match="name the axes"):
        kiln.compile(model_of("places = NonZero(x) y = Squeeze(places)", "y", {"x": floats(4)}, {}))


def test_eval_compares_only_the_used_part_of_lists(tmp_path):
    x = np.float32([0.2, 1, 1] + [0] * 97)
    np.save(tmp_path / "x.npy", x)
    for name, least in (("two", 0.5), ("three", 0.1)):
        model = model_of("mask = Greater(x, least) y = NonZero(mask)", "y", {"x": x}, {"least": np.float32(least)})
        (tmp_path / f"{name}.onnx").write_bytes(model)
    (scores,) = ask(tmp_path, "eval", "two.onnx", "--data", "x.npy", "--reference", "three.onnx")
    assert scores["outputs"][0]["agreement"] == 0  # [1, 2, 0] against [0, 1, 2]
