"""Runs a small ONNX model, written as text, in Kiln and in ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import kiln

random = np.random.default_rng(0)


def floats(*shape, low=-1, high=1):
    return random.uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=0, high=5, dtype=np.int64):
    return random.integers(low, high, shape).astype(dtype)


def model_of(body, outputs, inputs, constants):
    imports = '"" : 20, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> g () => ({outputs}) {{ {body} }}")
    for name, x in inputs.items():
        model.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape))
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model.SerializeToString()


def check(body, inputs, constants=None, outputs="y", tolerance=1e-5):
    """An output that has a count must be zero beyond it."""
    model = model_of(body, outputs, inputs, constants or {})
    expected = onnxruntime.InferenceSession(model).run(None, inputs)
    artifact = kiln.compile(model)
    infos = artifact.info["outputs"]
    results = dict(
        zip((info["name"] for info in infos), kiln.Session(artifact.load()).run(*inputs.values()), strict=True)
    )
    for info, wanted in zip(infos, expected, strict=False):
        actual = results[info["name"]]
        if "count" in info:
            actual, rest = np.split(actual, results[info["count"]], info["counted_axis"])
            assert not rest.any()
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        limit = tolerance * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=limit)
