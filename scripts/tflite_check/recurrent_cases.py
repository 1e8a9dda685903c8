"""Recurrent layers, variables and control flow."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from model import Case, Graph, Node, Tensor, graph_of, options
from operands import NONE, RELU, TANH, cases, constant, encoded, floats, result, spanning, state, symmetric, weights

BATCH, STEPS, FEATURES, UNITS = 2, 5, 3, 4


def sequence(time_major: bool) -> Tensor:
    return floats(STEPS, BATCH, FEATURES) if time_major else floats(BATCH, STEPS, FEATURES)


def rnn_inputs() -> list[Tensor | None]:
    return [weights(UNITS, FEATURES), weights(UNITS, UNITS), weights(UNITS), state(BATCH, UNITS)]


def lstm_inputs(variant: str) -> list[Tensor | None]:
    """Inputs 1 to 23: 17 of weights, 2 of state and 4 of layer normalisation."""

    def gates(*shape: int, count: int = 4, present: bool = True) -> list[Tensor | None]:
        return [weights(*shape) if present and (gate or "coupled" not in variant) else None for gate in range(count)]

    outputs = 3 if "projected" in variant else UNITS
    return [
        *gates(UNITS, FEATURES),
        *gates(UNITS, outputs),
        *gates(UNITS, count=3, present="peephole" in variant),
        *gates(UNITS),
        *((weights(outputs, UNITS), weights(outputs)) if "projected" in variant else (None, None)),
        state(BATCH, outputs),
        state(BATCH, UNITS),
        *gates(UNITS, present="normalized" in variant),
    ]


def twice(op: str, label: str, x: Tensor, inputs: list[Tensor | None], fields: object) -> Case:
    """Two nodes that share their state, so that the second does not start from zero."""
    first = Node(op, [x, *inputs], [result()], fields)
    second = Node(op, [floats(*x.array.shape), *inputs], [result()], fields)
    return Case(op, f"twice {label}", graph_of(first, second))


def rnns() -> Iterator[Case]:
    for activation, time_major in product((TANH, RELU), (False, True)):
        fields = options("SequenceRNN", timeMajor=time_major, fusedActivationFunction=activation)
        yield from cases("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence(time_major), *rnn_inputs()], fields, forms=["hybrid"])
        merge = activation == RELU
        fields = options(
            "BidirectionalSequenceRNN", timeMajor=time_major, fusedActivationFunction=activation, mergeOutputs=merge
        )
        inputs = [sequence(time_major), *rnn_inputs(), *rnn_inputs(), None, None, None]
        yield from cases("BIDIRECTIONAL_SEQUENCE_RNN", inputs, fields, ["float32"] * (2 - merge))
    fields = options("RNN", fusedActivationFunction=TANH)
    yield from cases("RNN", [floats(BATCH, FEATURES), *rnn_inputs()], fields, forms=["hybrid"])
    yield twice("RNN", "", floats(BATCH, FEATURES), rnn_inputs(), fields)


def lstms() -> Iterator[Case]:
    variants = ("", "coupled", "peephole", "projected", "normalized", "coupled peephole projected normalized")
    for variant, time_major in product(variants, (False, True)):
        shared = {"fusedActivationFunction": TANH, "cellClip": 0.4 * time_major, "projClip": 0.5 * time_major}
        fields = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **shared)
        forms = [] if "peephole" in variant or "normalized" in variant else ["hybrid"]
        yield from cases(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence(time_major), *lstm_inputs(variant)], fields, forms=forms
        )
        yield twice("LSTM", variant, floats(BATCH, FEATURES), lstm_inputs(variant), options("LSTM", **shared))
        if "normalized" not in variant:
            ahead, back = lstm_inputs(variant), lstm_inputs(variant)
            inputs = [sequence(time_major), *ahead[:17], *back[:17], *ahead[17:19], *back[17:19], *[None] * 9]
            fields = options("BidirectionalSequenceLSTM", timeMajor=time_major, mergeOutputs=time_major, **shared)
            yield from cases("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, fields, ["float32"] * (2 - time_major))

    for time_major in (False, True):
        real, x = lstm_inputs(""), encoded(sequence(time_major), "int8", [0.02], -28)
        narrow = [symmetric(each) for each in real[:8] if each]
        biases = [
            encoded(b, "int32", [w.scales[0] * x.scales[0]]) for b, w in zip(real[11:15], narrow[:4], strict=True) if b
        ]
        states = [encoded(state(BATCH, UNITS), "int8", [1 / 140], 9), encoded(state(BATCH, UNITS), "int16", [2**-12])]
        fields = options("UnidirectionalSequenceLSTM", timeMajor=time_major, fusedActivationFunction=TANH, cellClip=10)
        inputs = [x, *narrow, None, None, None, *biases, None, None, *states, *[None] * 4]
        node = Node("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [encoded(result(), "int8", [1 / 140], 9)], fields)
        node.intermediates = [*(result() for _ in range(4)), encoded(result(), "int8", [1 / 140], 9)]
        yield Case(node.op, f"int8 time major {time_major}", graph_of(node))


def svdfs() -> Iterator[Case]:
    for rank, memory, activation in ((1, 4, NONE), (2, 3, RELU), (2, 1, RELU)):
        filters = UNITS * rank
        x, features, time, bias = floats(BATCH, 8), weights(filters, 8), weights(filters, memory), weights(UNITS)
        history, fields = state(BATCH, filters * memory), options("SVDF", rank=rank, fusedActivationFunction=activation)
        yield from cases("SVDF", [x, features, time, bias, history], fields, forms=["hybrid"])
        yield twice("SVDF", f"rank {rank} memory {memory}", x, [features, time, None, history], fields)
        if activation == RELU:
            time, history = symmetric(time, dtype="int16"), encoded(history, "int16", [1 / 1024])
            bias = encoded(bias, "int32", [time.scales[0] / 1024])
            inputs = [spanning(x, "int8", [x.array]), symmetric(features), time, bias, history]
            node = Node("SVDF", inputs, [encoded(result(), "int8", [0.02], -5)], fields)
            yield Case("SVDF", f"int8 memory {memory}", graph_of(node))


def binary(op: str) -> Graph:
    return graph_of(Node(op, [floats(2, 3), floats(2, 3)], [result(shape=(2, 3))], options(op.title())))


def control() -> Iterator[Case]:
    for taken, kind in product((False, True), ("constant", "input")):
        fields = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
        node = Node("IF", [Tensor(kind, np.array([taken])), floats(2, 3), floats(2, 3)], [result(shape=(2, 3))], fields)
        yield Case("IF", f"{kind} {taken}", graph_of(node), [binary("SUB"), binary("MUL")])
    fields = options("StableHLOComposite", name="test.subtract", decompositionSubgraphIndex=1, compositeAttributes=[])
    node = Node("STABLEHLO_COMPOSITE", [floats(2, 3), floats(2, 3)], [result(shape=(2, 3))], fields)
    yield Case(node.op, "", graph_of(node), [binary("SUB")])

    # As Keras writes a recurrent layer: a counter picks a row of the input, and the state goes into a row of a list.
    def carried() -> list[Tensor]:
        return [result("int32"), result(shape=(3,)), result(shape=(STEPS, 3)), result(shape=(STEPS, 3))]

    for passes in (0, STEPS):
        seen, again = carried(), result("bool")
        condition = Graph(seen, [Node("LESS", [seen[0], constant(passes)], [again])], [again])
        before, after = carried(), carried()
        row, total, wide, start = result(), result(), result(), result("int32")
        steps = [
            Node("GATHER", [before[2], before[0]], [row], options("Gather")),
            Node("ADD", [row, before[1]], [total], options("Add")),
            Node("TANH", [total], [after[1]]),
            Node("EXPAND_DIMS", [after[1], constant(0)], [wide]),
            Node("PACK", [before[0], constant(0)], [start], options("Pack", valuesCount=2)),
            Node("DYNAMIC_UPDATE_SLICE", [before[3], wide, start], [after[3]]),
            Node("ADD", [before[0], constant(1)], [after[0]], options("Add")),
        ]
        body = Graph(before, steps, [after[0], after[1], before[2], after[3]])
        inputs = [constant(0), floats(3), floats(STEPS, 3), constant(np.zeros((STEPS, 3)), "float32")]
        node = Node("WHILE", inputs, carried(), options("While", condSubgraphIndex=1, bodySubgraphIndex=2))
        yield Case("WHILE", f"{passes} passes", graph_of(node), [condition, body])


def variables() -> Iterator[Case]:
    def handle(name: str) -> Node:
        resource = Tensor("result", np.zeros(()), type_name="RESOURCE")
        return Node("VAR_HANDLE", [], [resource], options("VarHandle", container="", sharedName=name))

    initial = [handle("a"), handle("b")]
    initial += [Node("ASSIGN_VARIABLE", [*each.outputs, weights(2, 3)], []) for each in initial]
    b, a = handle("b"), handle("a")
    old, new, again, other = (result(shape=(2, 3)) for _ in range(4))
    graph = graph_of(
        Node("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        b,
        a,
        Node("READ_VARIABLE", a.outputs, [old]),
        Node("ADD", [old, floats(2, 3)], [new], options("Add")),
        Node("ASSIGN_VARIABLE", [*a.outputs, new], []),
        Node("READ_VARIABLE", a.outputs, [again]),
        Node("READ_VARIABLE", b.outputs, [other]),
        Node("SUB", [again, other], [result()], options("Sub")),
    )
    yield Case("READ_VARIABLE", "initialised, changed and read again", graph, [Graph([], initial, [])])


def spectra() -> Iterator[Case]:
    for op, lengths in product(("COMPLEX_ABS", "REAL", "IMAG"), ((1, 16), (4, 8), (8, 32))):
        spectrum = result("complex64")
        transform = Node("RFFT2D", [floats(2, 4, 16), constant(lengths)], [spectrum])
        yield Case(op, f"of lengths {lengths}", graph_of(transform, Node(op, [spectrum], [result()])))


FAMILIES = (rnns, lstms, svdfs, control, variables, spectra)
