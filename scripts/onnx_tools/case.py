"""A model with one input for each of its own, and how closely Kiln must match ONNX Runtime on it."""

from dataclasses import dataclass
from typing import Any

import onnx
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Array]
    tolerance: float = 1e-4  # Of the largest magnitude.
    refusal: str = ""  # If Kiln must refuse the model, a part of its message.
