"""Convolutions, pools, products, resizes, and the ways of storing weights."""

import struct
from collections.abc import Iterator
from itertools import product

import numpy as np
from model import Case, Node, Tensor, graph_of, options, table
from operands import (
    EIGHT_BIT,
    NONE,
    RANDOM,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    cases,
    constant,
    encoded,
    floats,
    result,
    spanning,
    weights,
)

WEIGHTED = ("int8", "int8 per tensor", "uint8", "int16")


def convolutions() -> Iterator[Case]:
    for padding, (stride_h, stride_w, dilation, activation) in product(
        (SAME, VALID), ((1, 1, 1, NONE), (2, 2, 1, RELU6), (3, 1, 1, RELU), (1, 1, 2, RELU_N1_TO_1))
    ):
        fields = {"padding": padding, "strideH": stride_h, "strideW": stride_w, "fusedActivationFunction": activation}
        dilated = fields | {"dilationHFactor": dilation, "dilationWFactor": 2 * dilation - 1}
        forms = (*WEIGHTED, "hybrid")
        inputs = [floats(2, 8, 7, 3), weights(5, 3, 2, 3), weights(5)]
        yield from cases("CONV_2D", inputs, options("Conv2D", **dilated), forms=WEIGHTED, weighted=True)
        for multiplier in (1, 2):
            inputs = [floats(1, 8, 7, 3), weights(1, 3, 2, 3 * multiplier, axis=3), weights(3 * multiplier)]
            depthwise = options("DepthwiseConv2D", depthMultiplier=multiplier, **dilated)
            yield from cases("DEPTHWISE_CONV_2D", inputs, depthwise, forms=forms, weighted=True)
        volume = options("Conv3D", strideD=stride_w, dilationDFactor=dilation, **dilated)
        yield from cases("CONV_3D", [floats(2, 6, 7, 5, 2), weights(3, 3, 2, 2, 4), weights(4)], volume)
        pool = options("Pool2D", filterHeight=3, filterWidth=2, **fields)
        for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
            yield from cases(op, [floats(2, 8, 7, 3)], pool, forms=EIGHT_BIT, one_scale=True)
        yield from cases("L2_POOL_2D", [floats(2, 8, 7, 3)], pool)
    plain = options("Conv2D", strideH=1, strideW=1)
    for channels in (4, 2):
        inputs = [floats(1, 5, 4, 4), weights(6, 3, 3, channels), weights(6)]
        yield from cases("CONV_2D", inputs, plain, forms=("int8", "hybrid"), weighted=True)
    yield from cases("CONV_2D", [floats(1, 5, 4, 4), floats(6, 3, 3, 4), floats(6)], plain)


def transposed_convolutions() -> Iterator[Case]:
    for padding, (size, stride, spare) in product(
        (SAME, VALID), ((3, 2, 0), (3, 2, 1), (2, 2, 0), (4, 3, 0), (3, 1, 0))
    ):
        height = 4 * stride - spare if padding == SAME else 3 * stride + size + spare
        width = 6 if padding == SAME else 7
        inputs = [constant([1, height, width, 5]), weights(5, size, 3, 2), floats(1, 4, 3, 2), weights(5)]
        fields = options("TransposeConv", padding=padding, strideH=stride, strideW=2, fusedActivationFunction=spare)
        yield from cases("TRANSPOSE_CONV", inputs, fields, forms=("int8", "uint8"), weighted=True)
        yield from cases("TRANSPOSE_CONV", inputs[:3], fields)
        inputs3 = [constant([1, 4, height, width, 5]), weights(1, size, 3, 5, 2), floats(1, 4, 4, 3, 2), weights(5)]
        volume = options("Conv3D", padding=padding, strideD=1, strideH=stride, strideW=2)
        yield from cases("CONV_3D_TRANSPOSE", inputs3, volume)
        if not spare:
            raw = struct.pack("<3i", padding + 1, 2, stride)
            node = Node("Convolution2DTransposeBias", [inputs[2], inputs[1], inputs[3]], [], raw)
            node.outputs = [result(shape=(1, height, width, 5))]
            yield Case(node.op, f"padding {padding} size {size} stride {stride}", graph_of(node))


def products() -> Iterator[Case]:
    for shape, keep, activation in (((1, 8), False, NONE), ((2, 3, 8), True, RELU), ((2, 2, 4), False, RELU6)):
        fields = options("FullyConnected", keepNumDims=keep, fusedActivationFunction=activation)
        for bias in (weights(5), None):
            inputs = [floats(*shape), weights(5, 8), bias]
            yield from cases("FULLY_CONNECTED", inputs, fields, forms=(*WEIGHTED, "hybrid"), weighted=True)
    for adj_x, adj_y, batch in product((False, True), (False, True), ((), (2, 3), (3,))):
        left = floats(2, 1, *((5, 4) if adj_x else (4, 5)))
        right = (floats if batch else weights)(*batch, *((6, 5) if adj_y else (5, 6)))
        yield from cases("BATCH_MATMUL", [left, right], options("BatchMatMul", adjX=adj_x, adjY=adj_y))
    yield from cases("BATCH_MATMUL", [floats(2, 4, 5), floats(2, 5, 3)], options("BatchMatMul"), forms=("int8",))


def resizes() -> Iterator[Case]:
    for (corners, half), size in product(((0, 0), (1, 0), (0, 1)), ((12, 10), (4, 3), (17, 1), (21, 17), (11, 256))):
        for op, name in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")):
            fields = options(name, alignCorners=corners, halfPixelCenters=half)
            inputs = [floats(2, 6, 86 if size[1] == 256 else 5, 3), constant(size)]
            # LiteRT's int8 interpolation moves in whole 1024ths of a pixel, so it is a reference only for such steps.
            ends = corners * (np.array(size) > 1)
            exact = not ((np.array(inputs[0].array.shape[1:3]) - ends) * 1024 % (size - ends)).any()
            forms = EIGHT_BIT if exact or op != "RESIZE_BILINEAR" else ("uint8",)
            yield from cases(op, inputs, fields, forms=forms, one_scale=True)


def storage() -> Iterator[Case]:
    def multiplied(label: str, *nodes: Node) -> Case:
        last = Node("MUL", [floats(4, 6), nodes[-1].outputs[0]], [result()], options("Mul"))
        return Case(nodes[0].op, label, graph_of(*nodes, last))

    real = weights(4, 6)
    halves = constant(real.array * [1, 1e-3, 1e-6, 0, 1, 1], "float16")
    yield multiplied("float16", Node("DEQUANTIZE", [halves], [result()]))
    yield multiplied("per channel", Node("DEQUANTIZE", [encoded(real, "int8", [0.01, 0.02, 0.1, 0.005])], [result()]))
    for dtype in (*EIGHT_BIT, "int16"):
        x = floats(3, 9)
        narrow = spanning(x, dtype, [x.array])
        yield Case("DEQUANTIZE", dtype, graph_of(Node("DEQUANTIZE", [narrow], [result()])))
        clipped = spanning(result(), dtype, [x.array * 0.7])
        yield Case("QUANTIZE", dtype, graph_of(Node("QUANTIZE", [x], [clipped])))
        node = Node("QUANTIZE", [narrow], [encoded(result(), "int8", [0.03], -20)])
        yield Case("QUANTIZE", f"{dtype} to int8", graph_of(node))

    nibbles = RANDOM.integers(-7, 8, (4, 6)).astype(np.int8)
    packed = ((nibbles[:, ::2] & 15) | (nibbles[:, 1::2] << 4)).tobytes()
    four_bit = Tensor("constant", nibbles, [0.1], type_name="INT4", stored=packed)
    inputs = [encoded(floats(2, 6), "int8", [0.02], -28), four_bit, None]
    node = Node("FULLY_CONNECTED", inputs, [encoded(result(), "int8", [0.05], 3)], options("FullyConnected"))
    yield Case(node.op, "int4", graph_of(node))

    # Three blocks of 2x2 in the 2 rows and 3 columns of blocks, and then three single elements.
    for dtype, blocked in product(("float32", "float16"), (True, False)):
        segments = table("Int32Vector", values=[0, 2, 3] if blocked else [0, 2, 2, 2, 3])
        compressed = table("DimensionMetadata", format=1, arraySegmentsType=1, arraySegments=segments)
        compressed.arrayIndicesType, compressed.arrayIndices = 3, table("Uint8Vector", values=[0, 2, 1])
        pair = table("DimensionMetadata", denseSize=2)
        levels = [pair, compressed, pair, pair] if blocked else [table("DimensionMetadata", denseSize=4), compressed]
        sparse = constant(np.zeros((4, 6)), dtype)
        sparse.stored = weights(12 if blocked else 3).array.astype(dtype).tobytes()
        sparse.sparsity = table("SparsityParameters", traversalOrder=list(range(len(levels))), dimMetadata=levels)
        sparse.sparsity.blockMap = [0, 1] if blocked else None
        nodes = [Node("DENSIFY", [sparse], [result(dtype, (4, 6))])]
        if dtype == "float16":
            nodes.append(Node("DEQUANTIZE", nodes[0].outputs, [result()]))
        yield multiplied(f"{dtype} blocks {blocked}", *nodes)


FAMILIES = (convolutions, transposed_convolutions, products, resizes, storage)
