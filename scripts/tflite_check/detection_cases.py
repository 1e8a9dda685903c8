"""Operators whose results have lengths that depend on the data, and those that follow them in detectors."""

from collections.abc import Iterator
from itertools import product

from flatbuffers import flexbuffers
from model import Case, Graph, Node, graph_of, options
from operands import bools, cases, constant, floats, given, result


def suppression() -> Iterator[Case]:
    for limit, threshold in ((5, 0.1), (40, 0.5), (8, 2)):
        inputs = [floats(30, 4, low=0, high=1), floats(30, low=0, high=1), constant(limit)]
        inputs += [constant(0.3, "float32"), constant(threshold, "float32")]
        yield from cases("NON_MAX_SUPPRESSION_V4", inputs, outputs=["int32", "int32"])
        inputs = [*inputs, constant(0, "float32")]
        yield from cases("NON_MAX_SUPPRESSION_V5", inputs, outputs=["int32", "float32", "int32"])


def post_processing() -> Iterator[Case]:
    """LiteRT leaves the lists' unused ends unwritten, so here they are full."""
    anchors = constant(floats(80, 4, low=0.1, high=0.6).array, "float32")
    for regular, each, background in product((False, True), (1, 2), (0, 1)):
        if regular and each > 1:
            continue
        fields = {"max_detections": 10, "max_classes_per_detection": each, "detections_per_class": 4, "num_classes": 3}
        fields |= {"use_regular_nms": regular}
        reals = {"nms_score_threshold": 0.2, "nms_iou_threshold": 0.4}
        reals |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
        inputs = [floats(1, 80, 4), floats(1, 80, 3 + background, low=0, high=1), anchors]
        stored = bytes(flexbuffers.Dumps(fields | reals))
        node = Node("TFLite_Detection_PostProcess", inputs, [result() for _ in range(4)], stored)
        yield Case(node.op, f"{fields} background {background}", graph_of(node))


def open_lengths() -> Iterator[Case]:
    for mask in (bools(9), bools(3, 4, 2), given([0, -1.5, 2])):
        yield from cases("WHERE", [mask], outputs=["int64"])

    # tf.boolean_mask, then what the Object Detection API does with a list: cut it, reduce it, and pad it to a size.
    mask, rows = bools(12), floats(12, 3)
    where = Node("WHERE", [mask], [result("int64")])
    kept = Node("GATHER_ND", [rows, where.outputs[0]], [result()])
    shape = Node("SHAPE", kept.outputs, [result("int32")], options("Shape", outType=2))
    spare = Node("SUB", [constant([14, 3]), shape.outputs[0]], [result("int32")], options("Sub"))
    amounts = Node(
        "PACK", [constant([0, 0]), spare.outputs[0]], [result("int32")], options("Pack", valuesCount=2, axis=1)
    )
    ends = [constant([1, 0]), constant([-1, 2]), constant([1, 1])]
    for nodes in (
        [shape],
        [shape, Node("FILL", [shape.outputs[0], constant(2, "float32")], [result()])],
        [shape, spare, amounts, Node("PAD", [kept.outputs[0], amounts.outputs[0]], [result()])],
        [Node("MEAN", [kept.outputs[0], constant([0])], [result()], options("Reducer"))],
        [Node("RESHAPE", [kept.outputs[0], constant([-1])], [result()])],
        [Node("SLICE", [kept.outputs[0], constant([1, 1]), constant([-1, 2])], [result()])],
        [Node("STRIDED_SLICE", [kept.outputs[0], *ends], [result()], options("StridedSlice"))],
    ):
        yield Case(nodes[-1].op, "of an open length", Graph([mask, rows], [where, kept, *nodes], nodes[-1].outputs))


FAMILIES = (suppression, post_processing, open_lengths)
