"""Random int8 layers of every kind that has an integer kernel, side by side in one TFLite model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from model import Array, Graph, Node, Tensor, options

NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)
SAME, VALID = range(2)


class Layers:
    """Each case has inputs of its own, and adds one output."""

    def __init__(self, seed: int):
        self.random = np.random.default_rng(seed)
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []
        self.outputs: list[Tensor] = []
        self.labels: list[str] = []
        cases: list[tuple[int, Callable[[], Tensor]]] = [
            (7, lambda: self.convolution(self.map())),
            (2, lambda: self.convolution(self.map(4 * self.between(1, 12)), size=(1, 1))),
            (3, lambda: self.depthwise(self.map())),
            (3, lambda: self.depthwise(self.map(4 * self.between(1, 4)), size=(3, 3))),
            (4, self.dense),
            *((1, partial(self.arithmetic, op)) for op in ("ADD", "ADD", "SUB", "MUL", "MUL", "PRELU")),
            (4, self.pool),
            (2, self.reduction),
            (2, self.softmax),
            (1, self.transposed_convolution),
            (1, self.largest),
            *(
                (1, case)
                for case in (self.functions, self.extremes, self.block, self.conversions, self.lstm, self.svdf)
            ),
        ]
        for count, case in cases:
            for _ in range(count):
                first = len(self.nodes)
                self.outputs.append(case())
                self.labels.append("; ".join(map(describe, self.nodes[first:])))

    @property
    def graph(self) -> Graph:
        return Graph(self.inputs, self.nodes, self.outputs)

    def sample(self) -> list[Array]:
        """A tenth of the values are at the ends of their type."""
        arrays = []
        for tensor in self.inputs:
            shape, dtype = tensor.array.shape, tensor.array.dtype
            if dtype == np.float32:
                arrays.append((self.random.integers(-600, 600, shape) / 32).astype(dtype))
            else:
                limits = np.iinfo(dtype)
                values = self.random.uniform(1.1 * limits.min, 1.1 * limits.max, shape)
                arrays.append(values.clip(limits.min, limits.max).astype(dtype))
        return arrays

    # ---- Parts

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices: Any) -> Any:
        return choices[self.between(0, len(choices) - 1)]

    def tensor(self, shape: Sequence[int], scale: float = 0, zero: int | None = None, dtype: str = "int8") -> Tensor:
        scale = scale or float(2 ** self.random.uniform(-7, -3))
        zero = self.pick(-128, self.between(-128, 127)) if zero is None else zero
        return Tensor("result", np.zeros(shape, dtype), [float(np.float32(scale))], zero)

    def like(self, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        return self.tensor(x.array.shape if shape is None else shape, x.scales[0], x.zero_point)

    def given(self, tensor: Tensor) -> Tensor:
        tensor.kind = "input"
        self.inputs.append(tensor)
        return tensor

    def state(self, tensor: Tensor) -> Tensor:
        tensor.kind = "state"
        return tensor

    def map(self, channels: int = 0) -> Tensor:
        shape = [self.pick(1, 1, 1, 2), self.between(1, 9), self.between(1, 9), channels or self.between(1, 21)]
        return self.given(self.tensor(shape))

    def add(self, op: str, inputs: Sequence[Tensor | None], output: Tensor, fields: Any = None) -> Tensor:
        self.nodes.append(Node(op, inputs, [output], fields))
        return output

    def weights(self, shape: Sequence[int], axis: int | None = None, scale: float = 0.01) -> Tensor:
        values = self.random.integers(-160, 160, shape).clip(-128, 127).astype(np.int8)
        scales = (scale * 2 ** self.random.uniform(-1, 1, 1 if axis is None else shape[axis])).astype(np.float32)
        return Tensor("constant", values, scales.tolist(), 0, axis or 0)

    def bias(self, x: Tensor, weights: Tensor, count: int) -> Tensor:
        scales = [float(np.float32(x.scales[0]) * np.float32(scale)) for scale in weights.scales]
        return Tensor("constant", self.random.integers(-9000, 9000, count).astype(np.int32), scales)

    def layer(self, op: str, x: Tensor, weights: Tensor, shape: Sequence[int], fields: Any, scale: float = 0) -> Tensor:
        """Most outputs span their bytes. Some have a multiplier above 1, and some channels a bias that saturates."""
        spread = 50 * np.sqrt(weights.array.size / shape[-1]) * self.pick(1, 2, 4)
        bias = self.bias(x, weights, shape[-1])
        if self.between(0, 7) == 0:
            weights.array //= 100
            bias.array //= 100
            spread = 1
        elif self.between(0, 3) == 0:
            bias.array[0] = self.pick(-1, 1) << self.between(20, 30)
        fields.fusedActivationFunction = self.pick(NONE, NONE, RELU, RELU, RELU6, RELU_N1_TO_1)
        output = self.tensor(shape, scale or x.scales[0] * weights.scales[0] * spread)
        return self.add(op, [x, weights, bias], output, fields)

    def window(self, x: Tensor, size: Sequence[int], fields: Any, keeps_size: bool = False) -> list[int]:
        """Sets strides, dilations and padding, and gives the output's batch, height and width."""
        strides = [1, 1] if keeps_size else [self.pick(1, 1, 2, 3), self.pick(1, 1, 2)]
        dilations = [self.pick(1, 1, 1, 2) if hasattr(fields, "dilationHFactor") else 1 for _ in size]
        if hasattr(fields, "dilationHFactor"):
            fields.dilationHFactor, fields.dilationWFactor = dilations
        room = np.array(x.array.shape[1:3]) - (np.array(size) - 1) * dilations
        fields.padding = SAME if keeps_size or room.min() < 1 else self.pick(SAME, VALID)
        fields.strideH, fields.strideW = strides
        sizes = x.array.shape[1:3] if fields.padding == SAME else room
        return [x.array.shape[0], *(int(-(-n // stride)) for n, stride in zip(sizes, strides, strict=True))]

    # ---- Cases

    def convolution(self, x: Tensor, size: Sequence[int] = (), keeps_size: bool = False, filters: int = 0) -> Tensor:
        size = size or self.pick((1, 1), (3, 3), (3, 3), (self.between(1, 5), self.between(1, 5)))
        channels, fields = x.array.shape[3], options("Conv2D")
        groups = 2 if channels % 2 == 0 and not filters and self.between(0, 3) == 0 else 1
        filters = filters or groups * self.between(1, 19)
        weights = self.weights([filters, *size, channels // groups], self.pick(0, 0, None))
        return self.layer("CONV_2D", x, weights, [*self.window(x, size, fields, keeps_size), filters], fields)

    def depthwise(self, x: Tensor, size: Sequence[int] = (), keeps_size: bool = False) -> Tensor:
        multiplier = 1 if size else self.pick(1, 1, 1, 3)
        size = size or self.pick((3, 3), (5, 5), (self.between(1, 7), self.between(1, 3)))
        filters, fields = x.array.shape[3] * multiplier, options("DepthwiseConv2D", depthMultiplier=multiplier)
        shape = [*self.window(x, size, fields, keeps_size), filters]
        return self.layer("DEPTHWISE_CONV_2D", x, self.weights([1, *size, filters], 3), shape, fields)

    def transposed_convolution(self) -> Tensor:
        x, size, stride, filters = self.map(), self.between(1, 4), self.between(1, 2), self.between(1, 9)
        weights = self.weights([filters, size, size, x.array.shape[3]], 0)
        shape = [x.array.shape[0], stride * x.array.shape[1], stride * x.array.shape[2], filters]
        inputs = [Tensor("constant", np.array(shape, np.int32)), weights, x, self.bias(x, weights, filters)]
        fields = options("TransposeConv", padding=SAME, strideH=stride, strideW=stride)
        return self.add("TRANSPOSE_CONV", inputs, self.tensor(shape, x.scales[0] * 4), fields)

    def largest(self) -> Tensor:
        x, axis = self.map(), Tensor("constant", np.array([3], np.int32))
        indices = Tensor("result", np.zeros(x.array.shape[:3], np.int32))
        return self.add("ARG_MAX", [x, axis], indices, options("ArgMax", outputType=2))

    def dense(self) -> Tensor:
        rows, depth, filters = self.pick(1, 1, self.between(2, 40)), self.between(1, 150), self.between(1, 40)
        weights = self.weights([filters, depth], self.pick(0, None))
        if len(weights.scales) == 1:
            weights.zero_point = self.pick(0, self.between(-128, 127))
        x = self.given(self.tensor([rows, depth]))
        return self.layer("FULLY_CONNECTED", x, weights, [rows, filters], options("FullyConnected"))

    def arithmetic(self, op: str) -> Tensor:
        a = self.map()
        shape = a.array.shape
        if op == "PRELU":
            return self.add(op, [a, self.weights([1, 1, shape[3]])], self.tensor(shape))
        b = self.given(self.tensor(self.pick(shape, shape, [self.pick(1, size) for size in shape])))
        scale = a.scales[0] * b.scales[0] * 60 if op == "MUL" else a.scales[0] + b.scales[0]
        fields = options(op.title(), fusedActivationFunction=self.pick(NONE, RELU, RELU6))
        return self.add(op, self.pick([a, b], [b, a]), self.tensor(shape, scale * self.pick(0.3, 1)), fields)

    def pool(self) -> Tensor:
        x = self.pick(self.map, lambda: self.map(16), lambda: self.given(self.tensor([1, 15, 14, 3])))()
        size = self.pick((2, 2), (3, 3), (self.between(1, 4), self.between(1, 4)), x.array.shape[1:3])
        fields = options("Pool2D", filterHeight=size[0], filterWidth=size[1])
        fields.fusedActivationFunction = self.pick(NONE, NONE, RELU)
        op = ("MAX_POOL_2D", "AVERAGE_POOL_2D")[len(self.outputs) % 2]
        return self.add(op, [x], self.like(x, [*self.window(x, size, fields), x.array.shape[3]]), fields)

    def reduction(self) -> Tensor:
        x, op = self.map(), self.pick("MEAN", "MEAN", "SUM", "REDUCE_MAX")
        axes, keeps = self.pick((1, 2), (1, 2), (3,), (1, 3), (1,)), self.pick(False, True)
        shape = x.array.sum(axes, keepdims=keeps).shape
        output = self.like(x, shape) if op == "REDUCE_MAX" else self.tensor(shape, x.scales[0] * self.pick(0.7, 1, 9))
        listed = Tensor("constant", np.array(axes, np.int32))
        return self.add(op, [x, listed], output, options("Reducer", keepDims=keeps))

    def softmax(self) -> Tensor:
        shape = [self.between(1, 6), self.between(1, 100)]
        x = self.given(self.tensor(shape, float(2 ** self.random.uniform(-7, 0))))
        output = self.pick(self.tensor(shape, 2**-8, -128), self.tensor(shape, 2**-16, -32768, "int16"))
        return self.add("SOFTMAX", [x], output, options("Softmax", beta=1))

    def functions(self) -> Tensor:
        """Each sees nearly all its bytes, and is an output."""
        rows = []
        for op in ("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "RELU", "RELU6", "QUANTIZE"):
            x = self.given(self.tensor([1, 500], float(2 ** self.random.uniform(-7, -2))))
            fixed = {"LOGISTIC": self.tensor([1, 500], 2**-8, -128), "TANH": self.tensor([1, 500], 2**-7, 0)}
            output = self.like(x) if op == "RELU6" else self.tensor([1, 500], x.scales[0] * self.random.uniform(0.4, 2))
            fields = options("LeakyRelu", alpha=self.random.uniform(0, 0.5)) if op == "LEAKY_RELU" else None
            rows.append(self.add(op, [x], fixed.get(op, output), fields))
        self.outputs += rows[:-1]
        self.labels += [describe(node) for node in self.nodes[-len(rows) : -1]]
        return rows[-1]

    def extremes(self) -> Tensor:
        a = self.map()
        return self.add(self.pick("MAXIMUM", "MINIMUM"), [a, self.given(self.like(a))], self.like(a))

    def block(self) -> Tensor:
        """Large enough to run in bands. Layers read a slice where it lies, and write their parts of a concat."""
        x = self.given(self.tensor([1, 24, self.between(9, 16), 4]))
        wide = self.depthwise(self.convolution(x, (3, 3), True, 40), (3, 3), True)
        y = self.add(
            "ADD", [self.convolution(wide, (1, 1), True, 4), x], self.tensor(x.array.shape, 0.5), options("Add")
        )
        start, size = [0, 1, 1, self.between(0, 1)], [1, 22, x.array.shape[2] - 2, 3]
        bounds = [Tensor("constant", np.array(numbers, np.int32)) for numbers in (start, size)]
        first = self.convolution(self.add("SLICE", [y, *bounds], self.like(y, size)), keeps_size=True, filters=5)
        second = self.convolution(self.given(self.tensor(size)), keeps_size=True, filters=6)
        second.scales, second.zero_point = first.scales, first.zero_point
        return self.add(
            "CONCATENATION", [first, second], self.like(first, [*size[:3], 11]), options("Concatenation", axis=3)
        )

    def conversions(self) -> Tensor:
        """From floats, of which many are ties, through int16 and back."""
        x = self.add("QUANTIZE", [self.given(Tensor("input", np.zeros(300, np.float32)))], self.tensor([300], 1 / 8))
        wide = self.add("QUANTIZE", [x], self.tensor([300], self.random.uniform(0.001, 0.01), 0, "int16"))
        narrow = self.add("QUANTIZE", [wide], self.tensor([300], self.random.uniform(0.05, 0.2)))
        return self.add("DEQUANTIZE", [narrow], Tensor("result", np.zeros(300, np.float32)))

    def lstm(self) -> Tensor:
        batch, steps, depth, units = self.between(1, 2), self.between(1, 9), self.between(1, 20), self.between(1, 20)
        time_major = self.pick(False, True)
        outer = [steps, batch] if time_major else [batch, steps]
        x = self.given(self.tensor([*outer, depth], self.random.uniform(0.005, 0.03)))
        hidden = self.state(self.tensor([batch, units], self.random.uniform(0.005, 0.009), self.between(-9, 9)))
        cell = self.state(self.tensor([batch, units], 2.0 ** self.between(-14, -10), 0, "int16"))
        of_input = [self.weights([units, depth], scale=0.005) for _ in range(4)]
        of_hidden = [self.weights([units, units], scale=0.005) for _ in range(4)]
        biases = [self.bias(x, weights, units) for weights in of_input]
        inputs = [x, *of_input, *of_hidden, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
        fields = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, timeMajor=time_major)
        fields.cellClip = self.pick(0, 10, 1.3)
        return self.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, self.like(hidden, [*outer, units]), fields)

    def svdf(self) -> Tensor:
        batch, depth, units = self.between(1, 2), self.between(1, 40), self.between(1, 9)
        rank, memory = self.between(1, 2), self.between(2, 6)
        x, features = self.given(self.tensor([batch, depth])), self.weights([units * rank, depth])
        times, dtype = self.weights([units * rank, memory]), self.pick("int8", "int16")
        finer = 100 if dtype == "int16" else 1
        times.array = times.array.astype(dtype)
        scale = x.scales[0] * features.scales[0] * 400 * np.sqrt(depth) / finer
        state = self.state(self.tensor([batch, units * rank * memory], scale, 0, dtype))
        output = self.tensor([batch, units], scale * times.scales[0] * 100 * finer)
        inputs = [x, features, times, self.bias(state, times, units), state]
        return self.add("SVDF", inputs, output, options("SVDF", rank=rank, fusedActivationFunction=RELU))


def describe(node: Node) -> str:
    fields = {key: value for key, value in vars(node.options).items() if value} if node.options else ""
    return f"{node.op} {[tensor.array.shape for tensor in node.inputs if tensor][:2]} {fields}"
