"""Sizes that vary, and dynamically quantised models, against ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from detectors import ask, command, save_pictures, yolo_v8
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image

import kiln

WIDTH = 128
ENCODER = """encoder (float[batch,tokens,128] x, float[batch,1,1,tokens] mask) => (float[batch,tokens,128] y)
<int64[4] heads = {0, 0, 4, 32}, int64[3] whole = {0, 0, 128}> {
    q0 = MatMul(x, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0,2,1,3]>(q1)
    k0 = MatMul(x, wk) k1 = Reshape(k0, heads) k = Transpose<perm=[0,2,3,1]>(k1)
    v0 = MatMul(x, wv) v1 = Reshape(v0, heads) v = Transpose<perm=[0,2,1,3]>(v1)
    scores = MatMul(q, k) masked = Add(scores, mask) weights = Softmax<axis=3>(masked)
    mixed = MatMul(weights, v) back = Transpose<perm=[0,2,1,3]>(mixed) joined = Reshape(back, whole)
    y = Add(joined, x)
}"""
MAPS = """maps (float[1,3,height,width] x) => (float[1,32,?,?] y) {
    a = Conv<pads=[1,1,1,1]>(x, first) b = Relu(a) y = Conv<pads=[1,1,1,1]>(b, second)
}"""


def save(path, text, **shapes):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 13]>' + text)
    for seed, (name, shape) in enumerate(shapes.items()):
        values = np.random.default_rng(seed).normal(0, 0.05, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


@pytest.fixture
def encoder(tmp_path):
    return save(tmp_path / "encoder.onnx", ENCODER, **dict.fromkeys(["wq", "wk", "wv"], (WIDTH, WIDTH)))


def tokens(batch, count):
    random = np.random.default_rng(count)
    mask = np.where(np.arange(count) % 3 == 2, -1e9, 0).astype(np.float32)
    return {"x": random.normal(size=(batch, count, WIDTH)).astype(np.float32), "mask": np.tile(mask, (batch, 1, 1, 1))}


def check(session, model, feed, tolerance=1e-4):
    expected = onnxruntime.InferenceSession(model).run(None, feed)[0]
    np.testing.assert_allclose(session.run(**feed)[0], expected, atol=tolerance, strict=True)


def test_a_list_of_sizes_has_one_copy_of_the_weights(encoder):
    artifact = kiln.compile(encoder, {"dim": ["tokens=16,3,40", "batch=1,2"]})
    assert len(artifact.data) < 1.3 * encoder.stat().st_size
    session = kiln.Session(artifact.load(), threads=2)
    for size in [(1, 3), (2, 40), (1, 16), (1, 3)]:
        check(session, encoder, tokens(*size))
    with pytest.raises(kiln.Error, match="no plan for tokens=4; its sizes are 3, 16, 40"):
        session.run(**tokens(1, 4))
    with pytest.raises(kiln.Error, match="'mask' takes"):
        session.run(tokens(1, 3)["x"], tokens(1, 16)["mask"])


def test_any_size_is_planned_when_it_comes(encoder):
    program = kiln.Program(kiln.compile(encoder, {"dim": ["tokens=any", "batch=any"]}).data)

    def run(first):
        session = kiln.Session(program)
        for size in range(first, 40, 2):
            check(session, encoder, tokens(1 + size % 3, size))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [1, 1, 2, 2]))
    for empty in [(0, 5), (2, 0)]:
        assert kiln.Session(program).run(**tokens(*empty))[0].shape == (*empty, WIDTH)


def test_a_new_size_does_not_copy_the_weights(tmp_path):
    text = "net (float[rows,2048] x) => (float[rows,2048] y) { y = MatMul(x, w) }"
    kiln.compile(save(tmp_path / "m.onnx", text, w=(2048, 2048)), {"dim": ["rows=any"]}).save(tmp_path / "m.kiln")
    first = kiln.Program(tmp_path / "m.kiln").specialize(1)

    def resident():
        return 4096 * int(Path("/proc/self/statm").read_text().split()[1])

    before = resident()
    programs = [first.specialize(rows) for rows in range(2, 12)]
    assert resident() - before < 4 * 2048 * 2048
    check(kiln.Session(programs[-1]), tmp_path / "m.onnx", {"x": np.ones((11, 2048), np.float32)})


def test_state_carries_over_from_size_to_size(tmp_path):
    text = """net (float[n] x, float[1] s) => (float[n] y, float[1] t) {
        total = ReduceSum(x) t = Add(s, total) y = Add(x, s) }"""
    session = kiln.Session(kiln.compile(save(tmp_path / "m.onnx", text), {"dim": ["n=any"], "state": ["s=t"]}).load())
    assert [session.run(np.ones(n))[0][0] for n in (2, 5, 1, 5)] == [1, 3, 8, 9]


def test_state_of_another_shape_needs_a_reset(tmp_path):
    text = "net (float[n] x, float[n] s) => (float[n] y, float[n] t) { t = Add(s, x) y = Neg(t) }"
    session = kiln.Session(kiln.compile(save(tmp_path / "m.onnx", text), {"dim": ["n=2,3"], "state": ["s=t"]}).load())
    assert [session.run(np.ones(2))[0][0] for _ in range(2)] == [-1, -2]
    with pytest.raises(kiln.Error, match="reset_state"):
        session.run(np.ones(3))
    session.reset_state()
    assert session.run(np.ones(3))[0][0] == -1


def test_options_hold_at_every_size(tmp_path):
    model = onnx.load(yolo_v8(tmp_path / "m.onnx"))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    options = {"dim": ["batch=any"], "detect": "auto", "normalize": "0to1", "fit": "stretch"}
    program = kiln.compile(model.SerializeToString(), options).load()
    assert program.specialize(1).info == program.info


def test_the_command_takes_sizes_from_its_inputs(tmp_path, encoder):
    command(tmp_path, "compile", encoder, "--dim", "tokens=any", "-o", "m.kiln")
    for name, array in tokens(1, 7).items():
        np.save(tmp_path / name, array)
    command(tmp_path, "run", "m.kiln", "x.npy", "mask.npy", "-o", "out")
    expected = onnxruntime.InferenceSession(encoder).run(None, tokens(1, 7))[0]
    np.testing.assert_allclose(np.load(tmp_path / "out" / "output_0.npy"), expected, atol=1e-4)
    assert ask(tmp_path, "info", "m.kiln", "--dim", "tokens=9")[0]["outputs"][0]["shape"] == [1, 9, WIDTH]

    model = save(tmp_path / "maps.onnx", MAPS, first=(32, 3, 3, 3), second=(32, 32, 3, 3))
    command(tmp_path, "compile", model, "--dim", "height=any", "--dim", "width=any", "--std", "255", "-o", "maps.kiln")
    pixels = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "p.png")
    command(tmp_path, "run", "maps.kiln", "p.png", "-o", "maps")
    expected = onnxruntime.InferenceSession(model).run(None, {"x": pixels.transpose(2, 0, 1)[None] / np.float32(255)})
    np.testing.assert_allclose(np.load(tmp_path / "maps" / "output_0.npy"), expected[0], atol=1e-4)


def test_errors_name_every_open_dimension_and_blame_a_size(tmp_path, encoder):
    model = save(tmp_path / "maps.onnx", MAPS, first=(32, 3, 3, 3), second=(32, 32, 3, 3))
    assert "--dim height=SIZE --dim width=SIZE" in command(tmp_path, "info", model, status=1).stderr
    assert "'batch', 'tokens'" in command(tmp_path, "info", encoder, "--dim", "token=4", status=2).stderr
    assert "one size" in command(tmp_path, "compile", encoder, "--dim", "tokens=4,8", "-o", "m.cpp", status=2).stderr
    text = "net (float[1,n] x) => (float[1,n] y) { y = Add(x, w) }"
    message = command(tmp_path, "info", save(tmp_path / "m.onnx", text, w=(1, 8)), "--dim", "n=8,9", status=1).stderr
    assert "cannot take the size n=9" in message and "Export" not in message


@pytest.mark.parametrize("sizes", ["any", "4,8"])
def test_damage_anywhere_is_found_on_loading(encoder, sizes):
    file = kiln.compile(encoder, {"dim": [f"tokens={sizes}"]}).data
    for at in range(12, len(file), 4999):
        with pytest.raises(kiln.Error, match="damaged"):
            kiln.Program(file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :])


@pytest.mark.parametrize(
    "settings", [{}, {"per_channel": True, "reduce_range": True}, {"weight_type": QuantType.QUInt8}]
)
def test_a_dynamically_quantised_model_stays_bytes(tmp_path, encoder, settings):
    quantize_dynamic(encoder, tmp_path / "q.onnx", **{"reduce_range": "weight_type" not in settings} | settings)
    artifact = kiln.compile(tmp_path / "q.onnx", {"dim": ["tokens=20"]})
    assert len(artifact.data) < 1.2 * (tmp_path / "q.onnx").stat().st_size
    assert [step["kernel"] for step in artifact.load().info["steps"]].count("dynamic_dense") == 3
    check(kiln.Session(artifact.load()), tmp_path / "q.onnx", tokens(1, 20))
    sums = next(node.output[0] for node in onnx.load(tmp_path / "q.onnx").graph.node if node.op_type == "MatMulInteger")
    assert kiln.compile(tmp_path / "q.onnx", {"dim": ["tokens=2"], "keep": [sums]}).load().outputs[1].dtype == np.int32


def test_a_dynamically_quantised_convolution(tmp_path):
    text = "net (float[1,40,9,9] x) => (float[1,8,4,4] y) { y = Conv<strides=[2,2]>(x, w, b) }"
    quantize_dynamic(
        save(tmp_path / "m.onnx", text, w=(8, 40, 3, 3), b=(8,)), tmp_path / "q.onnx", weight_type=QuantType.QUInt8
    )
    feed = {"x": np.random.default_rng(0).normal(size=(1, 40, 9, 9)).astype(np.float32)}
    check(kiln.Session(kiln.compile(tmp_path / "q.onnx").load()), tmp_path / "q.onnx", feed)


@pytest.mark.parametrize(
    ("shapes", "call"),
    [
        ("float[2,4,9,8] q, float[2,4,7,8] k, float[2,4,7,8] v", "(q, k, v)"),
        ("float[2,4,9,8] q, float[2,2,9,8] k, float[2,2,9,8] v", "<is_causal=1, scale=0.5>(q, k, v)"),
        (
            "float[2,9,32] q, float[2,7,32] k, float[2,7,16] v, float[9,7] m",
            "<q_num_heads=4, kv_num_heads=4>(q, k, v, m)",
        ),
    ],
)
def test_onnx_attention_is_one_step(shapes, call):
    header = '<ir_version: 10, opset_import: ["" : 23]>'
    model = onnx.parser.parse_model(
        f"{header} g ({shapes}) => (float[] y) {{ y = Attention{call} }}"
    ).SerializeToString()
    program, random = kiln.compile(model).load(), np.random.default_rng(0)
    assert "attention" in [step["kernel"] for step in program.info["steps"]]
    check(
        kiln.Session(program), model, {one.name: random.normal(size=one.shape).astype("f4") for one in program.inputs}
    )


def test_a_mask_of_one_column_is_broadcast_in_opset_23():
    text = """<ir_version: 10, opset_import: ["" : 23]>
        g (float[1,1,2,4] q, bool[2,1] m) => (float[] y, float[] z)
        { y = Attention(q, q, q, m) z = Attention(q, q, q) }"""
    session = kiln.Session(kiln.compile(onnx.parser.parse_model(text).SerializeToString()).load())
    masked, plain = session.run(np.random.default_rng(0).normal(size=(1, 1, 2, 4)), np.array([[True], [False]]))
    np.testing.assert_allclose(masked, plain * [[1], [0]], atol=1e-6)


@pytest.mark.parametrize("sizes", [["past=any", "total=any"], ["past=3,6", "total=5,8"]])
def test_one_dimension_may_be_the_sum_of_others(tmp_path, sizes):
    text = """g (float[1,past] cache, float[1,new] x, float[1,total] mask) => (float[1,total] y)
        { all = Concat<axis=1>(cache, x) y = Mul(all, mask) }"""
    model = save(tmp_path / "decoder.onnx", text)
    session = kiln.Session(kiln.compile(model, {"dim": ["new=2", *sizes]}).load())
    for past in (3, 6):
        lengths = {"cache": past, "x": 2, "mask": past + 2}
        check(session, model, {name: np.arange(length, dtype="f4")[None] for name, length in lengths.items()})
    with pytest.raises(kiln.Error, match="past=3, total=8"):
        session.run(np.ones((1, 3)), np.ones((1, 2)), np.ones((1, 8)))


def test_a_folder_tells_its_size_only_if_it_holds_arrays(tmp_path):
    save(tmp_path / "maps.onnx", MAPS, first=(8, 3, 3, 3), second=(32, 8, 3, 3))
    sizes = ("--dim", "height=any", "--dim", "width=any")
    command(tmp_path, "compile", "maps.onnx", "--normalize", "0to1", *sizes, "-o", "net.kiln")
    pictures = save_pictures(tmp_path / "pictures", 2)
    assert "give --dim height=SIZE" in command(tmp_path, "run", "net.kiln", "pictures", status=2).stderr
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/0.npy", pictures[0].transpose(2, 0, 1))
    assert ask(tmp_path, "run", "net.kiln", "arrays")[0]["outputs"][0]["shape"] == [1, 32, 32, 64]
    assert ask(tmp_path, "eval", "net.kiln", "--data", "arrays", "--reference", "maps.onnx")[0]["cosine"] > 0.9999


def test_a_combination_over_the_memory_limit_is_not_left_out(tmp_path):
    model = save(tmp_path / "relu.onnx", "g (float[rows,columns] x) => (float[rows,columns] y) { y = Relu(x) }")
    with pytest.raises(kiln.Error, match=r"columns=1000, rows=1000.*--memory-limit"):
        kiln.compile(model, {"dim": ["rows=2,1000", "columns=2,1000"], "memory-limit": "100000"})
