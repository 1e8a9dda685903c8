"""Windows over three axes, sampling and scattering, at sizes beyond ONNX's own cases, against ONNX Runtime."""

import numpy as np
import pytest
from against_runtime import check, floats, integers, random


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<group = 2, strides = [2, 1, 2], pads = [1, 0, 1, 2, 1, 0]>(x, w, b)",
        'y = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2, 2]>(x, w)',
        "y = Conv<group = 2, dilations = [2, 1, 2]>(x, w)",
        "y = ConvTranspose<strides = [2, 1, 2], pads = [1, 0, 1, 0, 1, 0], output_padding = [1, 0, 0]>(x, w)",
        "y = ConvTranspose<group = 2>(x, w, b)",
        "y = MaxPool<kernel_shape = [3, 2, 2], strides = [2, 2, 2], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3, 2, 3], pads = [1, 0, 1, 1, 1, 0]>(x)",
        "y = AveragePool<kernel_shape = [3, 2, 3], pads = [1, 0, 1, 1, 1, 0], count_include_pad = 1>(x)",
        "z, y = MaxPool<kernel_shape = [2, 2, 3], strides = [2, 1, 2], pads = [1, 0, 1, 0, 0, 1]>(x)",
    ],
)
def test_windows_over_three_axes(body):
    check(body, {"x": floats(2, 4, 6, 5, 7)}, {"w": floats(4, 2, 3, 2, 3), "b": floats(4)})


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "axes"), [("linear", 2), ("nearest", 2), ("linear", 3)])
def test_grid_sample(mode, axes, padding, corners):
    body = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, grid)'
    check(body, {"x": floats(2, 3, *(5, 6, 4)[:axes]), "grid": floats(2, *(4, 3, 5)[:axes], axes, low=-3, high=3)})


def test_unpooling_returns_to_an_odd_size():
    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    check(f"p, at = MaxPool{window}(x) size = Shape(x) y = MaxUnpool{window}(p, at, size)", {"x": floats(2, 3, 5, 7)})


def test_top_k_of_many_values_keeps_ties_in_order():
    x = integers(200_000, high=5000).astype(np.float32)
    check("values, y = TopK(x, k)", {"x": x}, {"k": np.array([150_000])}, "y, values")


def test_scatter_with_many_computed_indices():
    inputs = {"x": integers(40_000), "at": random.integers(-40_000, 40_000, 30_000), "updates": integers(30_000)}
    check('y = ScatterElements<reduction = "add">(x, at, updates)', inputs)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_integer_products_are_exact(dtype):
    check(
        "y = MatMul(a, b)",
        {"a": integers(2, 3, 4, high=20_000, dtype=dtype), "b": integers(4, 5, high=20_000, dtype=dtype)},
    )
