"""kiln.h in ctypes, with errors as exceptions and handles that free themselves."""

import ctypes
import enum
import os
import sys
import weakref
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

StrPath = str | os.PathLike[str]

# In the order of their enumerations.
DTYPES = tuple(
    np.dtype(name)
    for name in ("float32", "uint8", "int8", "int16", "int32", "int64", "bool", "float64", "uint16", "uint32", "uint64")
)
LAYOUTS = (None, "NCHW", "NHWC")


class ErrorCode(enum.IntEnum):
    USAGE = 1
    FILE = 2
    INVALID = 3
    UNSUPPORTED = 4
    TOO_LARGE = 5
    INTERNAL = 6
    CANCELLED = 7


class Error(Exception):
    """Its text names the file or node, the cause and the way out."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("byte_size", c_size_t),
        ("dtype", c_int),
        ("layout", c_int),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("default_data", c_void_p),
    )


class Buffer(ctypes.Structure):
    """kiln_input and kiln_output."""

    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Companion(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("suffix", c_char_p), ("data", c_void_p), ("size", c_size_t))


class Diagnostic(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("severity", c_int),
        ("message", c_char_p),
        ("node", c_char_p),
        ("json", c_char_p),
    )


OnProgress = CFUNCTYPE(None, c_void_p, c_char_p, c_double)
OnDiagnostic = CFUNCTYPE(None, c_void_p, POINTER(Diagnostic))
IsCancelled = CFUNCTYPE(c_int, c_void_p)
ReadSample = CFUNCTYPE(c_int, c_void_p, c_size_t, c_void_p)


class Callbacks(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("user_data", c_void_p),
        ("on_progress", OnProgress),
        ("on_diagnostic", OnDiagnostic),
        ("is_cancelled", IsCancelled),
        ("read_sample", ReadSample),
        ("sample_count", c_size_t),
    )


def _raise_if_error(error: int | None, *_: object) -> None:
    if error is None:
        return
    code, message = library.kiln_error_get_code(error), library.kiln_error_get_message(error)
    library.kiln_error_destroy(error)
    raise Error(ErrorCode(code if code <= max(ErrorCode) else ErrorCode.INTERNAL), message.decode(errors="replace"))


def _declare(loaded: ctypes.CDLL) -> SimpleNamespace:
    """Only these functions can be called, since ctypes would drop the error of any other."""
    declared = {"kiln_version": loaded.kiln_version}
    pointer, size, text = c_void_p, c_size_t, c_char_p
    run = (pointer, pointer, size, pointer, size)
    fallible = {
        "artifact_describe": (pointer, pointer),
        "artifact_get_companion": (pointer, size, pointer),
        "artifact_report": (pointer, text, pointer),
        "artifact_save": (pointer, text),
        "compare": (pointer, pointer, pointer, size, pointer),
        "compile_file": (text, pointer, pointer, pointer),
        "compile_memory": (pointer, size, pointer, pointer, pointer),
        "dataset_open": (pointer, pointer, size, pointer),
        "dataset_read": (pointer, size, pointer, size),
        "dataset_read_labels": (pointer, text, pointer, size),
        "describe_compiler": (pointer,),
        "describe_options": (pointer,),
        "options_create": (pointer,),
        "options_set": (pointer, text, text),
        "options_set_json": (pointer, text, text),
        "program_describe": (pointer, pointer),
        "program_get_input": (pointer, size, pointer),
        "program_get_output": (pointer, size, pointer),
        "program_load_file": (text, pointer),
        "program_load_memory": (pointer, size, pointer),
        "program_specialize": (pointer, pointer, size, pointer),
        "sample_add": (pointer, c_int, pointer, size, pointer, size),
        "session_create": (pointer, pointer),
        "session_profile": (*run, pointer, size),
        "session_reset_state": (pointer,),
        "session_restore_state": (pointer, pointer, size),
        "session_run": run,
        "session_save_state": (pointer, pointer, size),
        "session_set_thread_pool": (pointer, pointer),
        "thread_pool_create": (size, pointer),
    }
    for name, arguments in fallible.items():
        function = declared[f"kiln_{name}"] = getattr(loaded, f"kiln_{name}")
        function.argtypes, function.restype, function.errcheck = arguments, pointer, _raise_if_error

    getters = {
        "artifact_get_companion_count": size,
        "artifact_get_data": pointer,
        "artifact_get_size": size,
        "dataset_get_sample_count": size,
        "error_get_code": c_int,
        "error_get_message": text,
        "program_get_input_count": size,
        "program_get_output_count": size,
        "program_get_state_size": size,
        "program_get_step_count": size,
    }
    kinds = ("artifact", "dataset", "error", "options", "program", "session", "string", "thread_pool")
    for name, result in (getters | {f"{kind}_destroy": None for kind in kinds}).items():
        function = declared[f"kiln_{name}"] = getattr(loaded, f"kiln_{name}")
        function.argtypes, function.restype = (pointer,), result
    loaded.kiln_version.restype = text
    return SimpleNamespace(**declared)


_FILE_NAME = {"win32": "kiln.dll", "darwin": "libkiln.dylib"}.get(sys.platform, "libkiln.so")
# KILN_LIBRARY names another build of it, such as a vendor's with a target of their own.
library = _declare(ctypes.CDLL(os.environ.get("KILN_LIBRARY") or str(Path(__file__).with_name(_FILE_NAME))))


class Handle:
    """What `create` stores through its last parameter. ctypes takes it wherever the pointer is wanted."""

    def __init__(self, destroy: Any, create: Any, *arguments: object) -> None:
        self._as_parameter_ = c_void_p()
        create(*arguments, ctypes.byref(self._as_parameter_))
        # At exit, a daemon thread may still be using it.
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False


def text_from(create: Any, *arguments: object) -> str:
    string = Handle(library.kiln_string_destroy, create, *arguments)
    return ctypes.string_at(string._as_parameter_).decode()


def c_path(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:  # C would take what comes before it for the whole.
        raise Error(ErrorCode.USAGE, f"the path {path!r} has a zero byte")
    return encoded
