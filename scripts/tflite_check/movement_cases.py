"""Operators that move elements without changing them, so that quantised results must be exact."""

from collections.abc import Iterator, Sequence
from typing import Any

from model import Case, Node, Tensor, graph_of, options
from operands import EIGHT_BIT, cases, constant, floats, given, integers, result, spanning, weights


def moved(
    op: str, inputs: Sequence[Tensor], fields: Any = None, count: int = 1, forms: Sequence[str] = EIGHT_BIT
) -> Iterator[Case]:
    return cases(op, inputs, fields, ["float32"] * count, forms, one_scale=True, steps=0)


def shapes() -> Iterator[Case]:
    yield from moved("RESHAPE", [floats(2, 3, 4), constant([4, -1])])
    yield from moved("RESHAPE", [floats(2, 3, 4)], options("Reshape", newShape=[-1, 2, 6]))
    yield from moved("RESHAPE", [floats(1, 1)], options("Reshape", newShape=[0]))
    for axes in ([], [0], [-2, 0]):
        yield from moved("SQUEEZE", [floats(1, 3, 1, 2)], options("Squeeze", squeezeDims=axes))
    for order in ([2, 0, 1], [0, -1, 1], [0, 1, 2]):
        yield from moved("TRANSPOSE", [floats(2, 3, 4), constant(order)])
        yield from moved("TILE", [floats(2, 3, 1), constant([abs(each) + 1 for each in order])])
    for axis in (0, 1, -1):
        yield from moved("EXPAND_DIMS", [floats(2, 3), constant(axis)])
        yield from moved("CONCATENATION", [floats(2, 3, 4) for _ in range(3)], options("Concatenation", axis=axis))
        yield from moved("PACK", [floats(2, 4) for _ in range(3)], options("Pack", valuesCount=3, axis=axis))
        yield from moved("UNPACK", [floats(3, 3, 3)], options("Unpack", num=3, axis=axis), 3)
        yield from moved("SPLIT", [constant(axis), floats(2, 4, 6)], options("Split", numSplits=2), 2)
        inputs = [floats(6, 7, 8), constant([1, -1, 3]), constant(axis)]
        yield from moved("SPLIT_V", inputs, options("SplitV", numSplits=3), 3)
    yield from cases(
        "CONCATENATION", [floats(2, 3), floats(2, 5, high=9)], options("Concatenation", axis=1), forms=["uint8"]
    )
    for code, dtype in ((2, "int32"), (4, "int64")):
        yield from cases("SHAPE", [floats(2, 3, 4)], options("Shape", outType=code), [dtype])
        yield from cases("ZEROS_LIKE", [integers(2, 3, dtype=dtype)])
        yield from cases("FILL", [constant([2, 3], dtype), integers(dtype=dtype)])
        yield from cases("BROADCAST_ARGS", [constant([2, 1, 4], dtype), constant([3, 1], dtype)], outputs=[dtype])
    yield from cases("ZEROS_LIKE", [floats(2, 3)])
    yield from cases("FILL", [constant([2, 3]), floats()])
    yield from cases("RANK", [floats(2, 3, 4)], outputs=["int32"])
    yield from moved("BROADCAST_TO", [floats(3, 1), constant([2, 3, 4])])
    for bounds, dtype in (((0, 5, 1), "int32"), ((9, -2, -3), "int32"), ((0.5, 2.1, 0.3), "float32")):
        yield from cases("RANGE", [constant(each, dtype) for each in bounds], outputs=[dtype])
    for block in (2, 3):
        yield from moved("SPACE_TO_DEPTH", [floats(2, 6, 12, 2)], options("SpaceToDepth", blockSize=block))
        yield from moved("DEPTH_TO_SPACE", [floats(2, 2, 3, 36)], options("DepthToSpace", blockSize=block))
    yield from moved("SPACE_TO_BATCH_ND", [floats(2, 5, 4, 2), constant([2, 3]), constant([[1, 0], [2, 3]])])
    yield from moved("SPACE_TO_BATCH_ND", [floats(1, 7, 2), constant([4]), constant([[0, 1]])])
    yield from moved("BATCH_TO_SPACE_ND", [floats(12, 3, 2, 2), constant([2, 3]), constant([[1, 0], [2, 1]])])
    yield from moved("BATCH_TO_SPACE_ND", [floats(4, 3, 2), constant([4]), constant([[0, 1]])])


def slices() -> Iterator[Case]:
    amounts = constant([[0, 0], [1, 2], [2, 0], [0, 1]])
    yield from moved("PAD", [floats(1, 3, 4, 2), amounts])
    yield from cases("PAD", [integers(3), constant([[2, 1]], "int64")])
    yield from moved("PADV2", [floats(1, 3, 4, 2), amounts, constant([1.5], "float32")])
    yield from moved("PADV2", [floats(1, 3, 4, 2), amounts, floats(1)])
    yield from cases("PADV2", [integers(1, 3, 4, 2), amounts, constant([2**24 + 1])])
    for mode in (0, 1):
        yield from moved("MIRROR_PAD", [floats(1, 3, 4, 2), amounts], options("MirrorPad", mode=mode))
    yield from moved("SLICE", [floats(3, 4, 5), constant([1, 0, 2]), constant([2, -1, -1])])
    yield from moved("SLICE", [floats(6), constant([2], "int64"), constant([3], "int64")])
    for axes in ([0], [-1], [1, 2]):
        yield from moved("REVERSE_V2", [floats(2, 3, 4), constant(axes)])
    subscripts: list[tuple[list[int], list[int], list[int], dict[str, int]]] = [
        ([1, 0, -4], [3, 99, -1], [1, 2, 2], {}),
        ([-1, 3, 99], [0, -99, 1], [-1, -2, -3], {}),
        ([1, 1, 1], [2, 2, 2], [1, -1, 2], {"beginMask": 3, "endMask": 6}),
        ([1, -1, 0], [2, 0, 3], [1, 1, 1], {"shrinkAxisMask": 3}),
        ([1, 2, 3], [2, 3, 4], [1, 1, 1], {"shrinkAxisMask": 7}),
        ([2, 0, 0], [3, 2, 2], [1, 1, 1], {"shrinkAxisMask": 1, "beginMask": 1}),
        ([0, 1], [0, 4], [1, 2], {"ellipsisMask": 1}),
        ([1, 0, 0, 2], [3, 0, 0, 3], [1, 1, 1, 1], {"ellipsisMask": 4, "newAxisMask": 2, "shrinkAxisMask": 8}),
        ([0, 1, 0, 0], [0, 3, 2, 4], [1, 1, 1, 1], {"newAxisMask": 1}),
        ([1], [3], [1], {}),
        ([1, 2, 1], [2, 2, 3], [1, 1, 1], {"offset": 1}),
    ]
    for begin, end, step, masks in subscripts:
        inputs = [floats(4, 5, 6), constant(begin), constant(end), constant(step)]
        yield from moved("STRIDED_SLICE", inputs, options("StridedSlice", **masks), forms=["int8"])
    for start in ([1, 0, 2], [-3, 9, 9]):
        for where in (constant(start), given(start, "int32")):
            yield from cases("DYNAMIC_UPDATE_SLICE", [floats(3, 4, 5), floats(1, 4, 2), where])


def gathers() -> Iterator[Case]:
    for axis, batch, shape in (
        (0, 0, ()),
        (1, 0, (2, 3)),
        (-1, 0, (5,)),
        (1, 1, (3, 2)),
        (2, 1, (3, 2, 2)),
        (2, -1, (3, 4, 2)),
    ):
        indices = integers(*shape, low=0, high=3)
        for each in (indices, constant(indices.array, "int64")):
            yield from moved("GATHER", [floats(3, 4, 5), each], options("Gather", axis=axis, batchDims=batch))
    for depth in (1, 2, 3):
        yield from moved("GATHER_ND", [floats(3, 4, 5), integers(2, 2, depth, low=0, high=3)])
    for depth in (1, 2):
        updates = floats(6, *(3, 4, 5)[depth:])
        yield from cases(
            "SCATTER_ND", [integers(6, depth, low=0, high=3), updates, constant([3, 4, 5])], outputs=["float32"]
        )
    rows = integers(5, low=0, high=7)
    yield from cases("EMBEDDING_LOOKUP", [rows, weights(7, 4)], outputs=["float32"], forms=["hybrid"])
    for axis in (0, 1, -1):
        inputs = [integers(2, 3, low=-1, high=5), constant(4), constant(2.5, "float32"), constant(-1, "float32")]
        yield from cases("ONE_HOT", inputs, options("OneHot", axis=axis), ["float32"])
    x = floats(6)
    narrow = spanning(x, "uint8", [x.array])
    yield Case("CAST", "stored integers", graph_of(Node("CAST", [narrow], [result()])))


FAMILIES = (shapes, slices, gathers)
