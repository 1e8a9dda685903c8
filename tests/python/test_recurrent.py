"""ONNX's recurrent layers and branches against ONNX Runtime, and what they cost."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

import kiln

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FORMS = [
    ("RNN", {}),
    ("RNN", {"activations": ["Relu"]}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("GRU", {"direction": "reverse"}),
    ("LSTM", {}),
    ("LSTM", {"direction": "bidirectional"}),
]
random = np.random.default_rng(0)


def layer(op, shape, units, **attributes):
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * units
    shapes = {"W": (rows, shape[2]), "R": (rows, units), "B": (2 * rows,)}
    weights = [
        numpy_helper.from_array(random.normal(0, units**-0.5, (directions, *size)).astype(np.float32), name)
        for name, size in shapes.items()
    ]
    node = helper.make_node(op, ["x", *shapes], ["y", "h"], hidden_size=units, **attributes)
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in node.output]
    graph = helper.make_graph(
        [node], op, [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], outputs, weights
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def sequences(shape, count=1):
    return random.uniform(-1, 1, (count, *shape)).astype(np.float32)


def check(model, artifact, x, tolerance):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or without VNNI its products saturate.
    expected = onnxruntime.InferenceSession(model, options).run(None, {"x": x})
    for ours, theirs in zip(kiln.Session(artifact.load()).run(x), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(1, np.abs(theirs).max()))


def ops(artifact):
    return [step["op"] for step in artifact.info["steps"]]


@pytest.mark.parametrize(("op", "attributes"), FORMS)
@pytest.mark.parametrize(("shape", "units"), [((1, 1, 5), 3), ((19, 1, 33), 40), ((7, 9, 4), 17)])
def test_a_layer_is_one_step_in_float_and_in_int8(op, attributes, shape, units):
    model, samples = layer(op, shape, units, **attributes), sequences(shape, 20)
    for artifact, tolerance in (kiln.compile(model), 1e-5), (kiln.compile(model, samples=samples), 0.03):
        check(model, artifact, samples[0], tolerance)
        assert shape[0] == 1 or ("recurrent" in ops(artifact) and "loop" not in ops(artifact))


def test_a_layer_without_a_kernel_is_a_loop():
    model = layer("LSTM", (30, 2, 6), 8, clip=0.5, input_forget=1)
    artifact = kiln.compile(model)
    check(model, artifact, sequences((30, 2, 6))[0], 1e-5)
    assert "loop" in ops(artifact)


def test_a_file_does_not_grow_with_the_length_and_shrinks_in_int8():
    short, long = (kiln.compile(layer("LSTM", (steps, 1, 40), 96)) for steps in (16, 40_000))
    assert abs(len(long.data) - len(short.data)) <= 64
    quantized = kiln.compile(layer("LSTM", (16, 1, 40), 96), samples=sequences((16, 1, 40), 20))
    assert len(quantized.data) < len(short.data) / 2.5


def test_onnx_runtimes_dynamically_quantised_lstm(tmp_path):
    (tmp_path / "float.onnx").write_bytes(layer("LSTM", (20, 1, 24), 64))
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx")
    model = (tmp_path / "int8.onnx").read_bytes()
    assert b"DynamicQuantizeLSTM" in model
    artifact = kiln.compile(model)
    check(model, artifact, sequences((20, 1, 24))[0], 0.02)
    assert len(artifact.data) < 2 * len(model)


def from_text(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString()


@pytest.mark.parametrize("linear_before_reset", [0, 1])
def test_a_gru_may_read_its_own_state_as_its_input(linear_before_reset):
    graph = f"""g (float[1, 1, 4] x) => (h) {{
        y, h = GRU <hidden_size = 4, linear_before_reset = {linear_before_reset}> (x, W, R, , , x) }}"""
    model = from_text(graph, W=sequences((12, 4)), R=sequences((12, 4)))
    check(model, kiln.compile(model), sequences((1, 1, 4))[0], 1e-5)


JOINED_LSTM = """joined = Concat <axis = 1> (h, x)
    sums = MatMul(joined, J)
    a, b, d, e = Split <axis = 1, num_outputs = 4> (sums)
    i = Sigmoid(a) f = Sigmoid(b) o = Sigmoid(d) g = Tanh(e)
    kept = Mul(f, c) added = Mul(i, g) cell = Add(kept, added) shown = Tanh(cell) y = Mul(o, shown)"""
GRU_THAT_MOVES_BY_Z = """xz = MatMul(x, A) hz = MatMul(h, B) a = Add(xz, hz) z = Sigmoid(a)
    xr = MatMul(x, C) hr = MatMul(h, D) b = Add(xr, hr) r = Sigmoid(b)
    xn = MatMul(x, E) hn = MatMul(h, F) gated = Mul(r, hn) d = Add(xn, gated) n = Tanh(d)
    change = Sub(n, h) step = Mul(z, change) y = Add(h, step)"""


@pytest.mark.parametrize("cell", [JOINED_LSTM, GRU_THAT_MOVES_BY_Z], ids=["lstm", "gru"])
def test_a_cell_that_is_spelt_with_arithmetic_is_one_step(cell):
    weights = {name: sequences((5, 5))[0] for name in "ABCDEF"} | {"J": sequences((10, 20))[0]}
    model = from_text(f"g (float[2, 5] x) => (y) {{ h = Sin(x) c = Cos(x) {cell} }}", **weights)
    artifact = kiln.compile(model)
    check(model, artifact, sequences((2, 5))[0], 1e-5)
    assert ops(artifact).count("recurrent") == 1


def test_a_branch_that_calibration_seldom_takes_stays_right():
    graph = """g (float[1, 16] x) => (y) {
        lowest = ReduceMin <keepdims = 0> (x)
        zero = Constant <value_float = 0.0> ()
        positive = Greater(lowest, zero)
        y = If(positive) <then_branch = a () => (p) { p = MatMul(x, A) },
                          else_branch = b () => (q) { q = MatMul(x, B) }> }"""
    model, samples = from_text(graph, A=sequences((16, 16))[0], B=sequences((16, 16))[0]), sequences((1, 16), 200)
    samples[7] = 0.1
    check(model, kiln.compile(model, samples=samples), np.abs(samples[0]), 0.03)
