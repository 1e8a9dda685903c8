"""Seeded operands, and the quantised, hybrid and float16 forms of a float case."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from model import Array, Case, Node, Tensor, graph_of, run_litert, serialize

RANDOM = np.random.default_rng(1)
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = range(2)
EIGHT_BIT = ("int8", "uint8")

# The kernels of these insist on an output scale and int8 zero point.
FIXED_OUTPUTS = {
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOGISTIC": (1 / 256, -128),
    "LOG_SOFTMAX": (1 / 16, 127),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
}


def given(values: Any, dtype: str = "float32") -> Tensor:
    return Tensor("input", np.array(values, dtype))


def floats(*shape: int, low: float = -2, high: float = 3) -> Tensor:
    return given(RANDOM.uniform(low, high, shape))


def integers(*shape: int, low: int = -9, high: int = 10, dtype: str = "int32") -> Tensor:
    return given(RANDOM.integers(low, high, shape), dtype)


def bools(*shape: int) -> Tensor:
    return integers(*shape, low=0, high=2, dtype="bool")


def constant(values: Any, dtype: str = "int32") -> Tensor:
    return Tensor("constant", np.array(values, dtype))


def weights(*shape: int, axis: int = 0) -> Tensor:
    """`axis` has the output channels."""
    return Tensor("constant", RANDOM.uniform(-0.6, 0.6, shape).astype(np.float32), axis=axis)


def state(*shape: int) -> Tensor:
    return Tensor("state", np.zeros(shape, np.float32))


def result(dtype: str = "float32", shape: Sequence[int] = ()) -> Tensor:
    return Tensor("result", np.zeros(shape, dtype))


def encoded(tensor: Tensor, dtype: str, scales: Sequence[float], zero_point: int = 0) -> Tensor:
    scales = [float(np.float32(scale)) for scale in scales]
    per_axis = [-1 if axis == tensor.axis else 1 for axis in range(tensor.array.ndim)]
    steps = np.rint(tensor.array / np.reshape(scales, per_axis)) + zero_point
    stored = np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return Tensor(tensor.kind, np.asarray(stored), scales, zero_point, tensor.axis if len(scales) > 1 else 0)


def spanning(tensor: Tensor, dtype: str, arrays: Sequence[Array]) -> Tensor:
    """In the encoding that just covers `arrays`."""
    low, high = min(0, *(float(a.min()) for a in arrays)), max(1e-3, *(float(a.max()) for a in arrays))
    if dtype == "int16":
        return encoded(tensor, dtype, [max(-low, high) / 32767])
    scale = (high - low) / 255
    return encoded(tensor, dtype, [scale], round(-low / scale) + int(np.iinfo(dtype).min))


def symmetric(tensor: Tensor, per_channel: bool = False, dtype: str = "int8") -> Tensor:
    others = tuple(axis for axis in range(tensor.array.ndim) if not per_channel or axis != tensor.axis)
    return encoded(tensor, dtype, list(np.abs(tensor.array).max(others).reshape(-1) / np.iinfo(dtype).max))


def _is_float(tensor: Tensor) -> bool:
    return bool(tensor.array.dtype == np.float32)


def _quantized(node: Node, form: str, one_scale: bool, weighted: bool) -> Node:
    dtype = form.removesuffix(" per tensor")
    graph = graph_of(node)
    expected, _ = run_litert(serialize(graph), graph)
    shared = [each.array for each in node.inputs if each and _is_float(each)]
    inputs = [
        spanning(each, dtype, shared if one_scale else [each.array]) if each and _is_float(each) else each
        for each in node.inputs
    ]
    if weighted:
        real, data = node.inputs[1], next(each for each in inputs if each and each.kind == "input")
        assert real
        inputs[1] = filters = (
            spanning(real, dtype, [real.array]) if dtype == "uint8" else symmetric(real, form == dtype)
        )
        if (bias := node.inputs[-1]) and bias.array.ndim == 1:
            scales = [scale * data.scales[0] for scale in filters.scales]
            inputs[-1] = encoded(bias, "int64" if dtype == "int16" else "int32", scales)

    def output(tensor: Tensor, values: Array) -> Tensor:
        if node.op in FIXED_OUTPUTS:
            scale, zero_point = FIXED_OUTPUTS[node.op]
            return encoded(tensor, dtype, [scale], zero_point + (128 if dtype == "uint8" else 0))
        return spanning(tensor, dtype, shared if one_scale else [values]) if _is_float(tensor) else tensor

    return Node(node.op, inputs, list(map(output, node.outputs, expected)), node.options)


def cases(
    op: str,
    inputs: Sequence[Tensor | None],
    options: Any = None,
    outputs: Sequence[str] = (),
    forms: Sequence[str] = (),
    one_scale: bool = False,
    weighted: bool = False,
    steps: int = 1,
) -> Iterator[Case]:
    """One node as given, and then in each of `forms`. By default it has one output, of its first input's type.

    With `one_scale` all quantised tensors share an encoding. With `weighted`, input 1 is weights and the last a bias.
    """
    types = outputs or [next(each for each in inputs if each and each.kind == "input").array.dtype.name]
    node = Node(op, inputs, [result(dtype) for dtype in types], options)
    fields = {key: value for key, value in vars(options).items() if value} if options else {}
    label = f"{[each.array.shape for each in inputs if each]} {fields}"
    yield Case(op, f"{types[0]} {label}", graph_of(node))
    for form in forms:
        if form == "hybrid":
            narrow = [
                symmetric(each, op != "FULLY_CONNECTED" and weighted)
                if each and each.kind == "constant" and _is_float(each) and each.array.ndim > 1
                else each
                for each in inputs
            ]
            # LiteRT rounds the activations of such a layer to 8 bits on the fly, and Kiln does not.
            yield Case(op, f"hybrid {label}", graph_of(Node(op, narrow, node.outputs, options)), tolerance=0.03)
        else:
            quantized = _quantized(node, form, one_scale, weighted)
            yield Case(op, f"{form} {label}", graph_of(quantized), steps=steps)
