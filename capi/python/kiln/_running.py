import ctypes
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kiln import _abi
from kiln._abi import Error, ErrorCode, Handle, StrPath, c_path, library, text_from

Array = NDArray[Any]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str | None
    """"NCHW" or "NHWC", for an image or feature map."""
    scale: float | None
    """real = scale * (stored - zero_point). Scales for each channel are in Program.info."""
    zero_point: int
    default: Array | None = field(compare=False)
    """The value of an input that may be left out."""


def _tensor_info(get: Any, program: Handle, index: int) -> TensorInfo:
    info = _abi.TensorInfo(ctypes.sizeof(_abi.TensorInfo))
    get(program, index, ctypes.byref(info))
    shape, dtype = tuple(info.shape[: info.rank]), _abi.DTYPES[info.dtype]
    default = None
    if info.default_data:
        default = np.frombuffer(ctypes.string_at(info.default_data, info.byte_size), dtype).reshape(shape)
    layout = _abi.LAYOUTS[info.layout]
    return TensorInfo(info.name.decode(), shape, dtype, layout, info.scale or None, info.zero_point, default)


def _buffers(arrays: Sequence[Array]) -> tuple[object, int]:
    return (_abi.Buffer * len(arrays))(*(_abi.Buffer(array.ctypes.data, array.nbytes) for array in arrays)), len(arrays)


def _paths(paths: Sequence[StrPath]) -> tuple[object, int]:
    return (ctypes.c_char_p * len(paths))(*map(c_path, paths)), len(paths)


def _as_input(value: ArrayLike | None, info: TensorInfo) -> Array:
    if value is None:
        if info.default is None:
            raise Error(ErrorCode.USAGE, f"input {info.name!r} was not given")
        return info.default
    array = np.asarray(value)
    if array.ndim == 0 and info.shape == (1,):
        array = array.reshape(1)
    # Doubles may be rounded, but integers must fit. Pixels for a float input are a mistake more often than not.
    if array.dtype != info.dtype and array.dtype.kind in ("f" if info.dtype.kind == "f" else "iub"):
        converted = array.astype(info.dtype)
        array = converted if info.dtype.kind == "f" or np.array_equal(converted, array) else array
    if (array.dtype, array.shape) != (info.dtype, info.shape):
        wanted, given = f"{info.dtype}{list(info.shape)}", f"{array.dtype}{list(array.shape)}"
        raise Error(ErrorCode.USAGE, f"input {info.name!r} takes {wanted}, not {given}")
    return np.require(array, requirements="C")


class Program:
    """A .kiln file, a kmodel or a stage file, from its path or its bytes. Any number of threads may share it."""

    def __init__(self, file: StrPath | bytes) -> None:
        if isinstance(file, bytes):
            self._adopt(library.kiln_program_load_memory, file, len(file))
        else:
            self._adopt(library.kiln_program_load_file, c_path(file))

    def _adopt(self, create: Any, *arguments: object) -> None:
        self._handle = handle = Handle(library.kiln_program_destroy, create, *arguments)
        inputs, outputs = library.kiln_program_get_input_count(handle), library.kiln_program_get_output_count(handle)
        self.inputs = tuple(_tensor_info(library.kiln_program_get_input, handle, i) for i in range(inputs))
        self.outputs = tuple(_tensor_info(library.kiln_program_get_output, handle, i) for i in range(outputs))

    @property
    def info(self) -> dict[str, Any]:
        """What `kiln info --json` prints."""
        return dict(json.loads(text_from(library.kiln_program_describe, self._handle)))

    def specialize(self, *sizes: int) -> "Program":
        """The same network with a size for each of info["dimensions"]. It shares this one's weights."""
        program = Program.__new__(Program)
        array = np.array(sizes, np.int64)
        program._adopt(library.kiln_program_specialize, self._handle, array.ctypes.data, len(array))
        return program


class Session:
    """The working memory for runs of a program, and its state. Runs release the GIL, and take turns in a session."""

    def __init__(self, program: Program, threads: int = 1) -> None:
        self.program = program
        """Where sizes vary, it is for those of the last run."""
        self._lock = threading.Lock()
        self._dimensions = program.info.get("dimensions", [])
        self._sizes = [dimension["size"] for dimension in self._dimensions]
        self._is_fresh = True
        self._pool = None
        if threads != 1:
            self._pool = Handle(library.kiln_thread_pool_destroy, library.kiln_thread_pool_create, max(threads, 0))
        self._handle = self._start(program)

    def run(self, /, *inputs: ArrayLike, **named: ArrayLike) -> list[Array]:
        """Takes inputs in order or by name, and gives every output. Inputs with a default may be left out."""
        with self._lock:
            return self._call(library.kiln_session_run, self._take(inputs, named))

    def profile(self, /, *inputs: ArrayLike, **named: ArrayLike) -> Array:
        """Runs once, and gives the seconds that each of the program's steps took."""
        with self._lock:
            arrays = self._take(inputs, named)
            seconds = np.empty(library.kiln_program_get_step_count(self.program._handle), np.float64)
            self._call(library.kiln_session_profile, arrays, seconds.ctypes.data, len(seconds))
        return seconds

    def reset_state(self) -> None:
        """Goes back to the state that a new session has."""
        with self._lock:
            library.kiln_session_reset_state(self._handle)
            self._is_fresh = True

    def save_state(self) -> bytes:
        """What it gives can be restored in any session of the same file."""
        with self._lock:
            return self._state()

    def restore_state(self, saved: bytes) -> None:
        with self._lock:
            library.kiln_session_restore_state(self._handle, bytes(saved), len(saved))
            self._is_fresh = False

    def _start(self, program: Program) -> Handle:
        handle = Handle(library.kiln_session_destroy, library.kiln_session_create, program._handle)
        if self._pool is not None:
            library.kiln_session_set_thread_pool(handle, self._pool)
        return handle

    def _state(self) -> bytes:
        saved = ctypes.create_string_buffer(library.kiln_program_get_state_size(self.program._handle))
        library.kiln_session_save_state(self._handle, saved, len(saved))
        return saved.raw

    def _take(self, inputs: Sequence[ArrayLike], named: dict[str, ArrayLike]) -> list[Array]:
        infos = self.program.inputs
        values = [*inputs, *(named.pop(info.name, None) for info in infos[len(inputs) :])]
        if named or len(values) > len(infos):
            raise Error(ErrorCode.USAGE, f"the inputs are {[info.name for info in infos]}; give each once")
        if self._dimensions:
            self._resize([np.shape(value) if value is not None else () for value in values])
        return [_as_input(value, info) for value, info in zip(values, self.program.inputs, strict=True)]

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        """The first input that has a dimension decides its size. The state carries over."""
        sizes = []
        for dimension, size in zip(self._dimensions, self._sizes, strict=True):
            index, axis = dimension["axes"][0]["input"], dimension["axes"][0]["axis"]
            sizes.append(shapes[index][axis] if len(shapes[index]) == len(self.program.inputs[index].shape) else size)
        if sizes == self._sizes:
            return
        program, state = self.program.specialize(*sizes), self._state()
        handle = self._start(program)
        if library.kiln_program_get_state_size(program._handle) == len(state):
            library.kiln_session_restore_state(handle, state, len(state))
        elif not self._is_fresh:
            raise Error(ErrorCode.USAGE, f"the state has another shape at sizes {sizes}; call reset_state first")
        self.program, self._handle, self._sizes = program, handle, sizes

    def _call(self, run: Any, arrays: list[Array], *more: object) -> list[Array]:
        outputs = [np.empty(info.shape, info.dtype) for info in self.program.outputs]
        run(self._handle, *_buffers(arrays), *_buffers(outputs), *more)
        self._is_fresh = False
        return outputs


class Dataset(Sequence[list[Array]]):
    """Files as a program's inputs. Each path is an image, a .npy, a .bin or a folder tree of them."""

    def __init__(self, program: Program, *paths: StrPath) -> None:
        self._inputs = program.inputs
        self._handle = Handle(library.kiln_dataset_destroy, library.kiln_dataset_open, program._handle, *_paths(paths))

    def __len__(self) -> int:
        return int(library.kiln_dataset_get_sample_count(self._handle))

    @overload
    def __getitem__(self, index: int) -> list[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> list[list[Array]]: ...
    def __getitem__(self, index: int | slice) -> list[Array] | list[list[Array]]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        arrays = [np.empty(info.shape, info.dtype) for info in self._inputs]
        library.kiln_dataset_read(self._handle, range(len(self))[index], *_buffers(arrays))
        return arrays

    def labels(self, file: StrPath | None = None) -> NDArray[np.int64]:
        """Each sample's class, from its folder's name, or from a file as `kiln eval --labels` takes."""
        classes = np.empty(len(self), np.int64)
        path = None if file is None else c_path(file)
        library.kiln_dataset_read_labels(self._handle, path, classes.ctypes.data, len(classes))
        return classes


def compare(a: Program, b: Program, *inputs: StrPath) -> dict[str, Any]:
    """Where two forms of one network diverge, layer by layer, as `kiln compare --json` prints it."""
    return dict(json.loads(text_from(library.kiln_compare, a._handle, b._handle, *_paths(inputs))))
