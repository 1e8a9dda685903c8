"""Small TFLite models, described as data, and what LiteRT makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(eq=False)
class Tensor:
    """An "input", "constant", "state" or "result". Only the first two use the values of their array."""

    kind: str
    array: Array
    scales: Sequence[float] = ()
    zero_point: int = 0
    axis: int = 0
    type_name: str = ""  # Where NumPy has no such type.
    stored: bytes | None = None  # Where the file holds other bytes than the array's.
    sparsity: Any = None


@dataclass
class Node:
    op: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Any = None  # A table, or the bytes of a custom operator's options.
    intermediates: Sequence[Tensor] = ()


@dataclass
class Graph:
    inputs: Sequence[Tensor]
    nodes: Sequence[Node]
    outputs: Sequence[Tensor]

    @property
    def calls(self) -> int:
        """With state, it is run on the same input several times, and the last outputs count."""
        has_variables = any(tensor and tensor.kind == "state" for node in self.nodes for tensor in node.inputs)
        has_state = has_variables or any(node.op == "VAR_HANDLE" for node in self.nodes)
        return 3 if has_state and len(self.inputs) == 1 else 1


@dataclass
class Case:
    """`tolerance` is a share of the largest magnitude for floats. Quantised results may differ by `steps`."""

    op: str
    label: str
    graph: Graph
    called: Sequence[Graph] = field(default_factory=list)
    tolerance: float = 1e-5
    steps: int = 1


def table(name: str, /, **fields: Any) -> Any:
    result = getattr(schema, name + "T")()
    for key, value in fields.items():
        getattr(result, key)  # A misspelt field would otherwise be dropped.
        setattr(result, key, value)
    return result


def options(name: str, /, **fields: Any) -> Any:
    return table(name + "Options", **fields)


def graph_of(*nodes: Node) -> Graph:
    """The last node gives the outputs."""
    inputs = {tensor: None for node in nodes for tensor in node.inputs if tensor and tensor.kind == "input"}
    return Graph(list(inputs), nodes, nodes[-1].outputs)


def _write_tensor(model: Any, tensor: Tensor, name: str) -> Any:
    element = getattr(schema.TensorType, tensor.type_name or tensor.array.dtype.name.upper())
    written = table("Tensor", name=name, shape=list(tensor.array.shape), type=element, sparsity=tensor.sparsity)
    written.isVariable = tensor.kind == "state"
    if tensor.kind == "constant":
        written.buffer = len(model.buffers)
        model.buffers.append(table("Buffer", data=np.frombuffer(tensor.stored or tensor.array.tobytes(), np.uint8)))
    if tensor.scales:
        written.quantization = table("QuantizationParameters", scale=tensor.scales, quantizedDimension=tensor.axis)
        written.quantization.zeroPoint = [tensor.zero_point] * len(tensor.scales)
    return written


def _write_graph(model: Any, graph: Graph) -> Any:
    numbers: dict[Tensor, int] = {}

    def indices(tensors: Sequence[Tensor | None]) -> list[int]:
        return [numbers.setdefault(tensor, len(numbers)) if tensor else -1 for tensor in tensors]

    written = table("SubGraph", inputs=indices(graph.inputs), outputs=indices(graph.outputs), operators=[])
    for node in graph.nodes:
        operator = table("Operator", opcodeIndex=len(model.operatorCodes), intermediates=indices(node.intermediates))
        operator.inputs, operator.outputs = indices(node.inputs), indices(node.outputs)
        number = getattr(schema.BuiltinOperator, node.op, schema.BuiltinOperator.CUSTOM)
        code = table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        name = type(node.options).__name__.removesuffix("T")
        if isinstance(node.options, bytes):
            code.customCode, operator.customOptions = node.op, list(node.options)
        elif hasattr(schema.BuiltinOptions2, name):
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, name), node.options
        elif node.options is not None:
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, name), node.options
        # The first has dilation only from version 2, and the second has no version 1.
        code.version = 2 if node.op in ("DEPTHWISE_CONV_2D", "BROADCAST_TO") else 1
        model.operatorCodes.append(code)
        written.operators.append(operator)
    written.tensors = [_write_tensor(model, tensor, f"t{number}") for tensor, number in numbers.items()]
    return written


def serialize(graph: Graph, called: Sequence[Graph] = ()) -> bytes:
    model = table("Model", version=3, operatorCodes=[], buffers=[table("Buffer")])
    model.subgraphs = [_write_graph(model, each) for each in (graph, *called)]
    return bytes(convert_object_to_bytearray(model))


def run_litert(file: bytes, graph: Graph) -> tuple[list[Array], bool]:
    """The outputs, and whether the reference kernels gave them. Where they cannot, the default ones do."""

    def run(resolver: Any) -> list[Array]:
        interpreter = Interpreter(model_content=file, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        for _ in range(graph.calls):
            for detail, tensor in zip(interpreter.get_input_details(), graph.inputs, strict=True):
                interpreter.set_tensor(detail["index"], tensor.array)
            interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    # The reference kernel's window is one channel short of the operator's definition and of the kernel that users run.
    if any(node.op == "LOCAL_RESPONSE_NORMALIZATION" for node in graph.nodes):
        return run(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES), False
    try:
        return run(OpResolverType.BUILTIN_REF), True
    except (ValueError, RuntimeError) as error:
        if "Didn't find op" not in str(error) and "unresolved custom op" not in str(error):
            raise
        return run(OpResolverType.AUTO), False
