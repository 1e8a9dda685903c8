"""The random graphs of `kiln check`, written as ONNX, against ONNX Runtime. KILN_TEST_SCALE multiplies their number."""

import base64
import json
import os
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import kiln

PLAIN = {"add", "sub", "mul", "min", "max", "tanh", "neg", "sigmoid", "hard_swish", "abs", "gelu"}


class Translation:
    """Each op as its comment in kiln/ir/ops defines it."""

    def __init__(self, stage):
        self.nodes, self.weights, self.inputs, self.outputs = [], [], [], []
        self.data, values = stage["data"], {}
        for node in stage["nodes"]:
            fields = node.get("fields", {})
            value = self.translate(node, fields, *(values[operand] for operand in node.get("inputs", [])))
            for prefix in ("clamp", "range"):
                if f"{prefix}.min" in fields:
                    limits = [self.constant(float(fields[f"{prefix}.{end}"])) for end in ("min", "max")]
                    value = self.add("Clip", value, *limits)
            values[node["id"]] = value
        graph = helper.make_graph(self.nodes, "random", self.inputs, self.outputs, self.weights)
        self.model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])

    def add(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.array(value, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def ints(self, value):
        return self.constant(value, np.int64)

    def translate(self, node, f, *x):
        def window():
            def both(*keys):
                return [f[f"window.{axis}.{key}"] for key in keys for axis in "yx"]

            sizes = {"kernel_shape": both("size"), "strides": both("stride"), "dilations": both("dilation")}
            return {**sizes, "pads": both("pad_before", "pad_after")}

        shape = node["results"][0]["shape"] if "results" in node else None
        match node["op"]:
            case "input":
                self.inputs.append(helper.make_tensor_value_info(node["name"], TensorProto.FLOAT, shape))
                return node["name"]
            case "output":
                self.outputs.append(helper.make_tensor_value_info(self.add("Identity", *x), TensorProto.FLOAT, None))
                return None
            case "constant":
                data = base64.b64decode(self.data[f["value"]["data"]])
                return self.constant(np.frombuffer(data, np.float32).reshape(f["value"]["shape"]))
            case "unary" | "binary" if f["kind"] in PLAIN:
                return self.add(f["kind"].title().replace("_", ""), *x)
            case "unary" if f["kind"] == "silu":
                return self.add("Mul", *x, self.add("Sigmoid", *x))
            case "clamp":
                return x[0]
            case "conv2d":
                return self.add("Conv", *x, group=f["groups"], **window())
            case "pool2d":
                return self.add("MaxPool" if f["kind"] == "max" else "AveragePool", *x, **window())
            case "dense":
                return self.add("Gemm", *x, transB=1)
            case "matmul":
                return self.add("MatMul", *x)
            case "concat" | "softmax":
                return self.add(node["op"].title(), *x, axis=f["axis"])
            case "reduce":
                return self.add("Reduce" + f["kind"].title(), *x, self.ints(f["axes"]))
            case "layer_norm":
                axes = self.ints([f["axis"]])
                centred = self.add("Sub", *x, self.add("ReduceMean", *x, axes))
                variance = self.add("ReduceMean", self.add("Mul", centred, centred), axes)
                return self.add(
                    "Div", centred, self.add("Sqrt", self.add("Add", variance, self.constant(f["epsilon"])))
                )
            case "pad":
                return self.add("Pad", *x, self.ints(f["before"] + f["after"]), self.constant(f["value"]))
            case "reshape":
                return self.add("Reshape", *x, self.ints(shape))
            case "transpose":
                return self.add("Transpose", *x, perm=f["permutation"])
            case "take":
                return self.add("Gather", *x, self.ints(f["indices"]), axis=f["axis"])
            case "slice":
                ends = np.array(f["start"]) + np.multiply(f["step"], shape)
                ends[ends < 0] = -(2**31)
                return self.add("Slice", *x, *map(self.ints, (f["start"], ends, range(len(shape)), f["step"])))
            case "resample":
                taps = self.add("Gather", *x, self.ints(np.reshape(f["indices"], (-1, f["taps"]))), axis=f["axis"])
                weights = np.reshape(f["weights"], (-1, f["taps"]) + (1,) * (len(shape) - 1 - f["axis"]))
                products = self.add("Mul", taps, self.constant(weights))
                return self.add("ReduceSum", products, self.ints([f["axis"] + 1]), keepdims=0)
        raise NotImplementedError(node)


@pytest.mark.parametrize("seed", range(1, 1 + 100 * int(os.environ.get("KILN_TEST_SCALE", "1"))))
def test_the_reference_and_the_cpu_agree_with_onnx_runtime(seed, tmp_path):
    file = tmp_path / "graph.json"
    subprocess.run(["kiln", "check", f"--seed={seed}", "--graphs=1", "-o", file], check=True, capture_output=True)
    model = Translation(json.loads(file.read_text())).model.SerializeToString()
    reference = kiln.Program(file)
    random = np.random.default_rng(seed)
    inputs = {info.name: random.uniform(-1, 1, info.shape).astype(np.float32) for info in reference.inputs}

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model, options).run(None, inputs)
    for program in (reference, kiln.compile(model).load()):
        for ours, theirs in zip(kiln.Session(program).run(**inputs), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * max(1, np.abs(theirs).max()))
