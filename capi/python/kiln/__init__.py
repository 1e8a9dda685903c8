"""Kiln compiles ONNX, TFLite and Caffe models, and runs the results on NumPy arrays.

program = kiln.compile("model.onnx", {"normalize": "0to1"}).load()
(scores,) = kiln.Session(program).run(pixels)
"""

from kiln._abi import Error, ErrorCode, library
from kiln._compiling import Artifact, Diagnostic, compile, describe_compiler, describe_options
from kiln._running import Dataset, Program, Session, TensorInfo, compare

__version__: str = library.kiln_version().decode()
__all__ = [
    "Artifact",
    "Dataset",
    "Diagnostic",
    "Error",
    "ErrorCode",
    "Program",
    "Session",
    "TensorInfo",
    "compare",
    "compile",
    "describe_compiler",
    "describe_options",
]
