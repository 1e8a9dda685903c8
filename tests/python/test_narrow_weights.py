"""Weights of 16, 8 and 4 bits stay that small, and give ONNX Runtime's results."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from detectors import command
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import kiln

RANDOM = np.random.default_rng(0)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'


def model_of(text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, values in weights.items():
        tensor = values if isinstance(values, TensorProto) else numpy_helper.from_array(values)
        tensor.name = name
        model.graph.initializer.append(tensor)
    return model.SerializeToString()


def nibbles(values, signed):
    flat = np.append(values.ravel() & 15, [0] * (values.size % 2)).astype(np.uint8)
    kind = TensorProto.INT4 if signed else TensorProto.UINT4
    return helper.make_tensor("", kind, values.shape, (flat[::2] | flat[1::2] << 4).tobytes(), raw=True)


def floats(*shape):
    return RANDOM.normal(0, 0.1, shape).astype(np.float32)


def codes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def check(model, x, kernel, options=None, tolerance=1e-5):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.x64quantprecision", "1")
    expected = onnxruntime.InferenceSession(model, settings).run(None, {"x": x})[0]
    compiled = kiln.compile(model, options or {})
    program = compiled.load()
    assert kernel in [name for step in program.info["steps"] for name in step["kernel"].split("+")]
    for threads in (1, 3):
        actual = kiln.Session(program, threads).run(x)[0]
        np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())
    return compiled


def stays_small(compiled, model, filters, folder):
    """A file also has its description, and a bias for each filter."""
    compiled.save(folder / "net.kiln")
    return (folder / "net.kiln").stat().st_size < 1.1 * len(model) + 2000 + 4 * filters


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("rows", "depth", "outputs", "block"), [(1, 256, 200, 32), (13, 200, 77, 64), (60, 48, 500, 16)]
)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_nbits(tmp_path, bits, rows, depth, outputs, block, has_zeros):
    blocks = -(-depth // block)
    weights = {"w": codes(outputs, blocks, block * bits // 8), "scales": floats(outputs * blocks)}
    if has_zeros:
        weights |= {"zeros": codes(outputs, -(-blocks * bits // 8)), "bias": floats(outputs)}
    model = model_of(
        f"""g (float[1,{rows},{depth}] x) => (float[1,{rows},{outputs}] y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N={outputs}, bits={bits}, block_size={block}>
                (x, w, scales{', zeros, "", bias' if has_zeros else ""}) }}""",
        **weights,
    )
    compiled = check(model, floats(1, rows, depth), "narrow_conv")
    assert bits == 2 or stays_small(compiled, model, outputs, tmp_path)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_that_are_dequantised_for_a_product(tmp_path, signed, bits):
    def integers(*shape):
        values = RANDOM.integers(0, 1 << bits, shape) - (signed << (bits - 1))
        return nibbles(values, signed) if bits == 4 else values.astype(np.int8 if signed else np.uint8)

    text = """g (float[5,319] x) => (float[5,255] y) {
        real = DequantizeLinear<axis=0, block_size=64>(w, scales, zeros) y = MatMul(x, real) }"""
    model = model_of(text, w=integers(319, 255), scales=floats(5, 255), zeros=integers(5, 255))
    assert stays_small(check(model, floats(5, 319), "narrow_conv"), model, 255, tmp_path)


@pytest.mark.parametrize("packed", [False, True])
def test_a_table_of_embeddings_in_blocks(packed):
    text = """g (int64[2,3] x) => (float[2,3,64] y) {
        y = com.microsoft.GatherBlockQuantized<block_size=32>(table, x, scales) }"""
    table = codes(300, 32) if packed else nibbles(RANDOM.integers(-8, 8, (300, 64)), True)
    model = model_of(text, table=table, scales=floats(300, 2))
    compiled = check(model, np.array([[0, 299, -1], [17, 16, -300]]), "narrow_gather", tolerance=0)
    with pytest.raises(kiln.Error, match="outside"):
        kiln.Session(compiled.load()).run(np.full((2, 3), 300))


def test_every_half_is_widened_exactly():
    table = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    text = "g (int64[256] x) => (float[256,256] y) { real = Cast<to=1>(table) y = Gather(real, x) }"
    program = kiln.compile(model_of(text, table=table)).load()
    assert program.info["steps"][0]["kernel"] == "narrow_gather"
    actual = kiln.Session(program).run(np.arange(256))[0]
    np.testing.assert_array_equal(actual, table.astype(np.float32))
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(table))


CONVOLUTIONS = [
    ("pads=[1,1,1,1]", (64, 48, 3, 3), "winograd4_conv", {}),
    ("pads=[1,1,1,1]", (64, 48, 3, 3), "narrow_conv", {"optimize": "memory"}),
    ("strides=[2,2], group=3, pads=[2,0,1,1]", (96, 16, 5, 3), "narrow_conv", {}),
    ("group=1", (400, 48, 1, 1), "narrow_conv", {}),
]


@pytest.mark.parametrize(("attributes", "shape", "kernel", "options"), CONVOLUTIONS)
@pytest.mark.parametrize("form", ["float16", "int8"])
def test_convolutions(tmp_path, attributes, shape, kernel, options, form):
    widen, weights = "Cast<to=1>(w)", {"w": floats(*shape).astype(np.float16)}
    if form == "int8":
        widen = "DequantizeLinear<axis=0>(w, scales)"
        weights = {"w": codes(*shape).view(np.int8), "scales": np.abs(floats(shape[0])) + 0.01}
    text = f"g (float[1,48,16,16] x) => (float[] y) {{ real = {widen} y = Conv<{attributes}>(x, real) }}"
    model = model_of(text, **weights)
    assert stays_small(check(model, floats(1, 48, 16, 16), kernel, options), model, shape[0], tmp_path)


def test_stage_files_keep_them_narrow(tmp_path):
    text = """g (int64[7] x) => (float[7,96] y) {
        real = Cast<to=1>(table) rows = Gather(real, x)
        y = com.microsoft.MatMulNBits<K=128, N=96, block_size=32>(rows, w, scales) }"""
    model = model_of(text, table=floats(99, 128).astype(np.float16), w=codes(96, 4, 16), scales=floats(96, 4))
    (tmp_path / "net.onnx").write_bytes(model)
    command(tmp_path, "compile", "net.onnx", "-o", "whole.kiln")
    for stage in ("parsed", "adapted"):
        command(tmp_path, "compile", "net.onnx", "--stop-after", stage, "-o", "stage.json")
        command(tmp_path, "compile", "stage.json", "-o", "resumed.kiln")
        assert (tmp_path / "resumed.kiln").read_bytes() == (tmp_path / "whole.kiln").read_bytes()


def test_four_bits_are_not_taken_for_eight():
    text = "g (float[4] x) => (float[4] y) { q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero) }"
    model = model_of(text, scale=np.array(0.5, np.float32), zero=nibbles(np.array(0), True))
    y = kiln.Session(kiln.compile(model).load()).run(np.float32([-30, -1.1, 0.9, 30]))[0]
    assert y.tolist() == [-4, -1, 1, 3.5]


def test_a_dynamically_quantised_pointwise_convolution_runs_in_integers(tmp_path):
    text = "g (float[2,24,9,7] x) => (float[2,40,9,7] y) { sums = Conv(x, w, bias) y = Relu(sums) }"
    (tmp_path / "net.onnx").write_bytes(model_of(text, w=floats(40, 24, 1, 1), bias=floats(40)))
    quantize_dynamic(tmp_path / "net.onnx", tmp_path / "bytes.onnx", weight_type=QuantType.QUInt8)
    check((tmp_path / "bytes.onnx").read_bytes(), floats(2, 24, 9, 7), "dynamic_dense")


def test_gelu_with_float16_constants_is_one_function():
    text = """g (float[4,64] x) => (float[4,64] y) {
        y = Mul(product, half) product = Mul(x, sum) sum = Add(erf, one) erf = Erf(scaled) scaled = Div(x, root) }"""
    constants = {name: np.float32(np.float16(value)) for name, value in [("half", 0.5), ("one", 1), ("root", 2**0.5)]}
    model = model_of(text, **{name: np.array(value) for name, value in constants.items()})  # Its nodes are in reverse.
    compiled = check(model, 20 * floats(4, 64), "unary", tolerance=1e-4)
    assert len(compiled.load().info["steps"]) == 1
