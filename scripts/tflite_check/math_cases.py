"""Elementwise operators and reductions."""

from collections.abc import Iterator
from itertools import permutations, product

from model import Case, options
from operands import EIGHT_BIT, NONE, RELU, RELU6, bools, cases, constant, floats, given, integers, weights

SHAPE_PAIRS = (((2, 3, 4), (2, 3, 4)), ((2, 1, 4), (3, 1)), ((), (1, 4)), ((1, 4), (1,)))


def arithmetic() -> Iterator[Case]:
    for (a, b), activation in zip(SHAPE_PAIRS, (NONE, RELU, NONE, RELU6), strict=True):
        for op in ("ADD", "SUB", "MUL", "DIV"):
            fields = options(op.title(), fusedActivationFunction=activation)
            forms = ("uint8",) if op == "DIV" else EIGHT_BIT
            yield from cases(op, [floats(*a), floats(*b, low=0.5)], fields, forms=forms)
            yield from cases(op, [integers(*a), integers(*b, low=1)], fields)
            yield from cases(op, [weights(*a), floats(*b, low=0.5)], fields)
        for op in ("MAXIMUM", "MINIMUM"):
            yield from cases(op, [floats(*a), floats(*b)], forms=EIGHT_BIT, one_scale=True, steps=0)
            yield from cases(op, [integers(*a, dtype="int64"), integers(*b, dtype="int64")])
        for op, (low, high) in product(("FLOOR_DIV", "FLOOR_MOD"), ((1, 4), (-4, -1))):
            yield from cases(op, [floats(*a, low=-9, high=9), floats(*b, low=low, high=high)])
            yield from cases(op, [integers(*a), integers(*b, low=low, high=high)])
        for dtype, low in (("int32", -99), ("uint16", 0)):
            yield from cases("BITWISE_XOR", [integers(*shape, low=low, high=99, dtype=dtype) for shape in (a, b)])
            amounts = integers(*b, low=0, high=40, dtype=dtype)
            yield from cases("RIGHT_SHIFT", [integers(*a, low=low, high=9999, dtype=dtype), amounts])
        yield from cases("POW", [floats(*a, low=0.1), floats(*b)])
        yield from cases("SQUARED_DIFFERENCE", [floats(*a), floats(*b)], forms=("int8",))
        for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
            whole = [integers(*shape, low=-1, high=2, dtype="float32") for shape in (a, b)]
            yield from cases(op, whole, outputs=["bool"], forms=EIGHT_BIT, one_scale=True)
            yield from cases(op, [integers(*a, low=7), integers(*b, low=7)], outputs=["bool"])
        for op in ("LOGICAL_AND", "LOGICAL_OR"):
            yield from cases(op, [bools(*a), bools(*b)])
        yield from cases("SELECT_V2", [bools(*b), floats(*a), floats(*b)], outputs=["float32"])
    for op, name in (("ADD", "Add"), ("MUL", "Mul")):
        fields = options(name, potScaleInt16=False) if op == "ADD" else options(name)
        yield from cases(op, [floats(3, 8), floats(3, 8)], fields, forms=("int16",))
    for condition in ((3, 3), (3,), ()):
        inputs = [bools(*condition), floats(3, 3), floats(3, 3)]
        yield from cases("SELECT", inputs, outputs=["float32"], forms=("int8",), one_scale=True, steps=0)
    yield from cases("ADD_N", [floats(2, 3) for _ in range(3)])
    yield from cases("ADD_N", [integers(4) for _ in range(2)])
    yield from cases("ATAN2", [floats(40), floats(40)])
    yield from cases("ATAN2", [given([0, 0, 0, 1, -1]), given([0, 1, -1, 0, 0])])
    for slopes in ((4,), (1, 1, 4), (3, 1, 1)):
        yield from cases("PRELU", [floats(2, 3, 2, 4), weights(*slopes)], forms=EIGHT_BIT)


def functions() -> Iterator[Case]:
    def wide() -> list[float]:
        return list(floats(70, low=-7, high=8).array)

    for op in ("FLOOR", "CEIL", "ROUND", "SIGN", "NEG", "SIN", "COS", "SQUARE"):
        yield from cases(op, [given([*wide(), 0, 0.5, 1.5, 2.5, -0.5, -1.5])])
    for op in ("HARD_SWISH", "LOGISTIC", "TANH", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
        yield from cases(op, [given(wide())], forms=EIGHT_BIT)
    for op in ("ABS", "ELU", "EXP"):
        yield from cases(op, [floats(5, 14)], forms=("int8",))
    for op in ("LOG", "RSQRT", "SQRT"):
        yield from cases(op, [floats(5, 14, low=0.2)], forms=() if op == "SQRT" else ("int8",))
    for op in ("ABS", "NEG", "SIGN"):
        yield from cases(op, [integers(30)])
    for alpha in (0.1, 1.5):
        yield from cases("LEAKY_RELU", [given(wide())], options("LeakyRelu", alpha=alpha), forms=EIGHT_BIT)
    for approximate in (False, True):
        yield from cases("GELU", [given(wide())], options("Gelu", approximate=approximate), forms=EIGHT_BIT)
    for low, high, bits in ((-1, 2.2, 8), (0.3, 4, 4), (-3, -1, 3)):
        yield from cases("FAKE_QUANT", [given(wide())], options("FakeQuant", min=low, max=high, numBits=bits))
    yield from cases("LOGICAL_NOT", [bools(2, 5)])
    for source, target in permutations(("float32", "bool", "uint8", "int8", "int16", "int32", "int64"), 2):
        yield from cases("CAST", [given([0, 0.7, 1, 2.5, 100], source)], outputs=[target])
    yield from cases("CAST", [given([-2.7, -0.2])], outputs=["int32"])


def reductions() -> Iterator[Case]:
    for axes, keep in (([1, 2], True), ([1, 2], False), (-1, False), ([3, 0, -1], True), ([0, 1, 2, 3], False)):
        fields = options("Reducer", keepDims=keep)
        for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
            inputs = [floats(2, 3, 4, 5), constant(axes)]
            yield from cases(op, inputs, fields, forms=EIGHT_BIT, one_scale=op.startswith("REDUCE"))
            yield from cases(op, [integers(2, 3, 4, 5), constant(axes)], fields)
        yield from cases("REDUCE_PROD", [floats(2, 2, 3, 2), constant(axes)], fields)
        for op in ("REDUCE_ANY", "REDUCE_ALL"):
            yield from cases(op, [bools(2, 1, 2, 2), constant(axes)], fields)
    yield from cases("SUM", [floats(2, 3), constant([])], options("Reducer"))
    for axis in (0, 1, -1):
        for op, (code, dtype) in product(("ARG_MAX", "ARG_MIN"), ((2, "int32"), (4, "int64"))):
            fields = options(op.title().replace("_", ""), outputType=code)
            tied = integers(3, 4, 9, low=-2, high=3, dtype="float32")
            yield from cases(op, [tied, constant([axis])], fields, [dtype], EIGHT_BIT)
        for exclusive, reverse in product((False, True), repeat=2):
            fields = options("Cumsum", exclusive=exclusive, reverse=reverse)
            yield from cases("CUMSUM", [(integers if axis else floats)(5, 1, 8), constant(axis)], fields)
    for sizes, count in (((9,), 1), ((2, 3, 9), 4), ((2, 9), 9)):
        inputs = [integers(*sizes, dtype="float32"), constant(count)]
        yield from cases("TOPK_V2", inputs, None, ["float32", "int32"], EIGHT_BIT, one_scale=True, steps=0)
    for shape in ((7,), (2, 10), (1, 2, 3, 5)):
        for beta in (1, 0.4):
            yield from cases("SOFTMAX", [floats(*shape)], options("Softmax", beta=beta), forms=EIGHT_BIT)
        yield from cases("LOG_SOFTMAX", [floats(*shape)], forms=EIGHT_BIT)
        yield from cases("L2_NORMALIZATION", [floats(*shape)], options("L2Norm"), forms=EIGHT_BIT)
    yield from cases("L2_NORMALIZATION", [given([[0, 0], [1e-7, 0]])], options("L2Norm"))
    for radius in (0, 2, 20):
        fields = options("LocalResponseNormalization", radius=radius, bias=1.5, alpha=0.3, beta=0.75)
        yield from cases("LOCAL_RESPONSE_NORMALIZATION", [floats(1, 2, 3, 7)], fields)


FAMILIES = (arithmetic, functions, reductions)
