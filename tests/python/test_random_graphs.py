"""The random graphs of `kiln check`, written as ONNX, against ONNX Runtime. KILN_TEST_SCALE multiplies their number."""

import base64
import itertools
import json
import os
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import kiln

TYPES = {"float32": TensorProto.FLOAT, "int64": TensorProto.INT64, "bool": TensorProto.BOOL}
PLAIN = {"add", "sub", "mul", "min", "max", "tanh", "neg", "sigmoid", "hard_swish", "abs", "gelu"}


class Translation:
    """Each op as its comment in kiln/ir/ops defines it."""

    def __init__(self, stage):
        self.stage, self.nodes, self.weights = stage, [], []
        self.names = (f"n{number}" for number in itertools.count())
        graph = self.graph(stage["nodes"])
        graph.initializer.extend(self.weights)
        self.model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])

    def graph(self, nodes, fresh=None, outer=(), passes_condition=False):
        """A body declares its first `fresh` inputs, and takes the others from `outer`. State is passed out and in."""
        around, self.nodes = self.nodes, []
        inputs, outputs, values, outer = [], [], {}, iter(outer)
        for node in nodes:
            fields = node.get("fields", {})
            operands = [values[tuple(o) if isinstance(o, list) else (o, 0)] for o in node.get("inputs", [])]
            if node["op"] == "output":
                outputs.append(helper.make_empty_tensor_value_info(self.add("Identity", *operands)))
                continue
            if node["op"] != "input":
                value = self.translate(node, fields, *operands)
            elif fresh is None or len(inputs) < fresh:
                value, result = node["name"] if fresh is None else next(self.names), node["results"][0]
                inputs.append(helper.make_tensor_value_info(value, TYPES[result["dtype"]], result["shape"]))
            else:
                value = next(outer)
            for prefix in ("clamp", "range"):
                if f"{prefix}.min" in fields:
                    limits = [self.constant(float(fields[f"{prefix}.{end}"])) for end in ("min", "max")]
                    value = self.add("Clip", value, *limits)
            values |= {(node["id"], i): one for i, one in enumerate([value] if isinstance(value, str) else value)}
        if passes_condition:
            inputs.insert(1, helper.make_tensor_value_info(next(self.names), TensorProto.BOOL, []))
            outputs.insert(0, helper.make_empty_tensor_value_info(self.add("Identity", inputs[1].name)))
        graph, self.nodes = helper.make_graph(self.nodes, "random", inputs, outputs), around
        return graph

    def add(self, op, *inputs, results=None, **attributes):
        outputs = [next(self.names) for _ in range(results or 1)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs if results else outputs[0]

    def tensor(self, value):
        data = base64.b64decode(self.stage["data"][value["data"]])
        return np.frombuffer(data, value["dtype"]).reshape(value["shape"])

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

        shape, bodies = node["results"][0]["shape"] if "results" in node else None, self.stage.get("bodies")
        match node["op"]:
            case "constant":
                return self.constant(self.tensor(f["value"]), None)
            case "if":
                branches = {key: self.graph(bodies[f[key]], 0, x[1:]) for key in ("then_branch", "else_branch")}
                return self.add("If", x[0], **branches)
            case "loop":
                counted, carried, results = f["trips"] >= 0, f["carried"], len(node["results"])
                body = self.graph(bodies[f["body"]], 1 + carried, x[carried:], counted)
                if counted:
                    return self.add("Loop", self.ints(f["trips"]), "", *x[:carried], body=body, results=results)
                return [None, *self.add("Loop", "", *x[:carried], body=body, results=results - 1)]
            case "compare" if f["kind"] == "less":
                return self.add("Less", *x)
            case "gather":
                return self.add("Gather", *x, axis=f["axis"])
            case "fft":
                return self.add("Slice", self.add("DFT", *x), *map(self.ints, ([0], [f["bins"]], [1])))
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


SEEDS = range(1, 1 + 100 * int(os.environ.get("KILN_TEST_SCALE", "1")))


def write_graph(seed, file):
    subprocess.run(["kiln", "check", f"--seed={seed}", "--graphs=1", "-o", file], check=True, capture_output=True)
    return json.loads(file.read_text())


def unoptimized_peer(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options)


def check_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.shape == other.shape
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-4 * np.abs(other).max(initial=1))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reference_and_the_cpu_agree_with_onnx_runtime(seed, tmp_path):
    file = tmp_path / "graph.json"
    stage = write_graph(seed, file)
    translation = Translation(stage)
    graph, model = translation.model.graph, translation.model.SerializeToString()
    reference = kiln.Program(file)
    inputs, outputs = len(reference.inputs), len(reference.outputs)
    pairs = [f"{a.name}={b.name}" for a, b in zip(graph.input[inputs:], graph.output[outputs:], strict=True)]
    state = [translation.tensor(one["initial"]) for one in stage.get("state", [])]
    sessions = kiln.Session(reference), kiln.Session(kiln.compile(model, {"state": pairs}).load())
    sessions[1].restore_state(sessions[0].save_state())

    peer = unoptimized_peer(model)
    random = np.random.default_rng(seed)
    for _ in range(3):
        given = [random.uniform(-1, 1, info.shape).astype(np.float32) for info in reference.inputs]
        results = peer.run(None, {info.name: value for info, value in zip(graph.input, given + state, strict=True)})
        state = results[outputs:]
        for session in sessions:
            check_close(session.run(*given), results[:outputs])


@pytest.mark.parametrize("listed", [True, False])
def test_one_file_agrees_with_onnx_runtime_at_several_sizes(listed, tmp_path):
    """A graph's shapes are partly constants, so only some graphs take a second size. The peer says which."""
    checked = 0
    for seed in SEEDS:
        stage = write_graph(seed, tmp_path / "graph.json")
        if "state" in stage or "bodies" in stage:
            continue
        model, random = Translation(stage).model, np.random.default_rng(seed)
        *others, width = (size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim)
        for info in model.graph.input:
            info.type.tensor_type.shape.dim[3].dim_param = "width"
        widths = [width, width + 1 + seed % 7] + ([] if listed else [64])  # `any` is compiled at a trial size.
        calls = [
            {info.name: random.uniform(-1, 1, (*others, one)).astype(np.float32) for info in model.graph.input}
            for one in widths
        ]
        peer = unoptimized_peer(model.SerializeToString())
        try:
            expected = [peer.run(None, given) for given in calls]
        except (Fail, InvalidArgument, RuntimeException):
            continue
        sizes = ",".join(map(str, widths)) if listed else "any"
        session = kiln.Session(kiln.compile(model.SerializeToString(), {"dim": f"width={sizes}"}).load())
        for given, theirs in zip(calls, expected, strict=True):
            check_close(session.run(*given.values()), theirs)
        checked += 1
    assert checked > len(SEEDS) / 10
