"""Small detectors that end as their families' exports do, and the command that compiles them."""

import json
import subprocess

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

WIDTH, HEIGHT, STRIDES, NAMES = 64, 32, (8, 16), ["cat", 'o\'clock "x"', "\u732b"]
ANCHORS = [[(10, 13), (16.5, 30)], [(30, 21), (42, 25)]]


def command(folder, *arguments, status=0):
    done = subprocess.run(["kiln", *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def ask(folder, *arguments):
    return [json.loads(line) for line in command(folder, *arguments, "--json").stdout.splitlines()]


def save_pictures(folder, count=12):
    folder.mkdir(parents=True)
    random = np.random.default_rng(1)
    pictures = random.integers(0, 256, (count, HEIGHT // 4, WIDTH // 4, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    for i, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{i:02}.png")
    return pictures


class Builder:
    def __init__(self):
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)

    def op(self, kind, *inputs, **attributes):
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], f"n{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, inputs, outputs, size=1, bias=0.0):
        weights = self.random.normal(0, 2 / size / inputs**0.5, (outputs, inputs, size, size))
        weights -= weights.mean((1, 2, 3), keepdims=True)
        return self.op("Conv", x, weights, np.full(outputs, bias), strides=[size, size])

    def features(self):
        first = self.op("Relu", self.conv(self.op("Relu", self.conv("images", 3, 8, 4)), 8, 8, 2))
        return [first, self.op("Relu", self.conv(first, 8, 8, 2))]

    def part(self, x, first, end, axis):
        return self.op("Slice", x, [first], [end], [axis])

    def save(self, path, output, dtype=TensorProto.FLOAT, batch=1):
        ends = [[helper.make_tensor_value_info("images", TensorProto.FLOAT, (batch, 3, HEIGHT, WIDTH))]]
        ends.append([helper.make_tensor_value_info(output, dtype, None)])
        graph = helper.make_graph(self.nodes, "net", *ends, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        helper.set_model_props(model, {"names": str(dict(enumerate(NAMES)))})
        onnx.save(model, path)
        return path


def cells_of(stride):
    return np.stack(np.meshgrid(np.arange(WIDTH // stride), np.arange(HEIGHT // stride))).reshape(2, -1).astype(float)


def yolo_v5(path, offset=0.5, batch=1):
    b, grids = Builder(), []
    for x, stride, anchors in zip(b.features(), STRIDES, ANCHORS, strict=True):
        y = b.op("Reshape", b.conv(x, 8, 16), [0, 2, 8, -1])
        y = b.op("Sigmoid", b.op("Transpose", y, perm=[0, 1, 3, 2]))
        centre = b.op("Add", b.op("Mul", b.part(y, 0, 2, 3), 2.0), cells_of(stride).T - offset)
        size = b.op("Mul", b.op("Pow", b.op("Mul", b.part(y, 2, 4, 3), 2.0), 2.0), np.array(anchors, float)[:, None])
        rows = b.op("Concat", b.op("Mul", centre, float(stride)), size, b.part(y, 4, 8, 3), axis=3)
        grids.append(b.op("Reshape", rows, [0, -1, 8]))
    return b.save(path, b.op("Concat", *grids, axis=1), batch=batch)


def yolo_v8(path, keypoints=0, unit=(1.0, 1.0)):
    """With 4 bins. Boxes are in `unit`s of pixels."""
    b = Builder()
    features = b.features()

    def head(values, bias=0.0):
        return b.op(
            "Concat", *[b.op("Reshape", b.conv(x, 8, values, 1, bias), [1, values, -1]) for x in features], axis=2
        )

    cells = np.concatenate([cells_of(stride) for stride in STRIDES], 1)
    strides = np.concatenate([np.full(cells_of(stride).shape[1], float(stride)) for stride in STRIDES])
    classes = b.op("Sigmoid", head(3, -2.0))
    bins = b.op("Softmax", b.op("Transpose", b.op("Reshape", head(16), [1, 4, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = b.op("Reshape", b.op("Conv", bins, np.arange(4.0).reshape(1, 4, 1, 1)), [1, 4, -1])
    least, most = b.op("Sub", cells + 0.5, b.part(sides, 0, 2, 1)), b.op("Add", cells + 0.5, b.part(sides, 2, 4, 1))
    box = b.op("Concat", b.op("Div", b.op("Add", least, most), 2.0), b.op("Sub", most, least), axis=1)
    parts = [b.op("Mul", box, strides / np.array(unit * 2)[:, None]), classes]
    if keypoints:
        points = b.op("Reshape", head(3 * keypoints), [1, keypoints, 3, -1])
        places = b.op("Mul", b.op("Add", b.op("Mul", b.part(points, 0, 2, 2), 2.0), cells), strides)
        points = b.op("Concat", places, b.op("Sigmoid", b.part(points, 2, 3, 2)), axis=2)
        parts.append(b.op("Reshape", points, [1, 3 * keypoints, -1]))
    return b.save(path, b.op("Concat", *parts, axis=1))
