import contextlib
import ctypes
import json
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from kiln import _abi
from kiln._abi import Error, ErrorCode, Handle, StrPath, c_path, library, text_from
from kiln._running import Array, Program

Samples = Sequence[Array | Sequence[Array]] | Array


@dataclass(frozen=True)
class Diagnostic:
    severity: Literal["note", "warning", "error"]
    message: str
    node: str
    """Its name in the model. Empty if the message is about no one node."""


class Artifact:
    """What `compile` gives."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def data(self) -> bytes:
        """The compiled file."""
        return ctypes.string_at(
            library.kiln_artifact_get_data(self._handle), library.kiln_artifact_get_size(self._handle)
        )

    @property
    def companions(self) -> dict[str, bytes]:
        """The files that go beside it, by suffix, such as the ".h" of generated source."""
        files = {}
        for index in range(library.kiln_artifact_get_companion_count(self._handle)):
            file = _abi.Companion(ctypes.sizeof(_abi.Companion))
            library.kiln_artifact_get_companion(self._handle, index, ctypes.byref(file))
            files[file.suffix.decode()] = ctypes.string_at(file.data, file.size)
        return files

    @property
    def info(self) -> dict[str, Any]:
        """What `kiln info --json` prints."""
        return dict(json.loads(text_from(library.kiln_artifact_describe, self._handle)))

    def report(self, format: Literal["html", "json"] = "html") -> str:
        """What `kiln compile --report` writes."""
        return text_from(library.kiln_artifact_report, self._handle, format.encode())

    def save(self, path: StrPath) -> None:
        """Writes the file and its companions, all or none."""
        library.kiln_artifact_save(self._handle, c_path(path))

    def load(self) -> Program:
        return Program(self.data)


class _Failures(list[BaseException]):
    """Exceptions cannot pass through C. Those of callbacks wait here, and the first one cancels the compile."""

    def catching(self, callback: Callable[..., object]) -> Callable[..., int]:
        """The wrapper gives 1 if the compile is to stop."""

        def wrapper(_user_data: object, *arguments: object) -> int:
            try:
                return 1 if self or callback(*arguments) else 0
            except BaseException as failure:
                self.append(failure)
                return 1

        return wrapper

    @contextlib.contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Python would raise Ctrl-C on entering a callback, before any handler of ours, and ctypes would drop it."""
        is_ours = threading.current_thread() is threading.main_thread()
        is_ours = is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_ours:
            signal.signal(signal.SIGINT, lambda *_: self.append(KeyboardInterrupt()))
        try:
            yield
        finally:
            if is_ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            if self:
                raise self[0] from self[0].__cause__


def _add_sample(sample: Array | Sequence[Array], destination: int) -> None:
    for value in [sample] if isinstance(sample, np.ndarray) else sample:
        array = np.require(value, requirements="C")
        array = array.astype(np.float32) if array.dtype.kind == "f" and array.dtype != np.float64 else array
        if array.dtype not in _abi.DTYPES:
            raise Error(ErrorCode.USAGE, f"a calibration sample is {array.dtype}, which no input takes")
        dtype, shape = _abi.DTYPES.index(array.dtype), (ctypes.c_int64 * array.ndim)(*array.shape)
        library.kiln_sample_add(destination, dtype, shape, array.ndim, array.ctypes.data, array.nbytes)


def _as_json(value: Any) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)


def compile(
    model: StrPath | bytes,
    options: Mapping[str, object] | None = None,
    *,
    samples: Samples | None = None,
    on_progress: Callable[[str, float], object] = lambda stage, fraction: None,
    on_diagnostic: Callable[[Diagnostic], object] = lambda diagnostic: None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Artifact:
    """Compiles an ONNX, TFLite or Caffe model, or a stage file onward, from its path or its bytes.

    `options` has the keys and values of a --config file. Each of `samples` is an array for each input, of that
    input's shape.

    It releases the GIL, and calls the callbacks on this thread. Ctrl-C or an exception in one of them stops it.
    """
    chosen = Handle(library.kiln_options_destroy, library.kiln_options_create)
    config = dict(options or {})
    for key in ("config", "output-name"):  # A config file cannot hold these.
        if key in config:
            library.kiln_options_set(chosen, key.encode(), c_path(cast(StrPath, config.pop(key))))
    library.kiln_options_set_json(chosen, json.dumps(config, default=_as_json).encode(), None)

    def tell(told: Any) -> None:
        fields = json.loads(told.contents.json)
        on_diagnostic(Diagnostic(fields["severity"], fields["message"], fields["node"]))

    failures = _Failures()
    callbacks = _abi.Callbacks(
        struct_size=ctypes.sizeof(_abi.Callbacks),
        on_progress=_abi.OnProgress(failures.catching(lambda stage, fraction: on_progress(stage.decode(), fraction))),
        on_diagnostic=_abi.OnDiagnostic(failures.catching(tell)),
        is_cancelled=_abi.IsCancelled(failures.catching(is_cancelled)),
    )
    if samples is not None:
        callbacks.sample_count = len(samples)
        callbacks.read_sample = _abi.ReadSample(failures.catching(lambda i, sample: _add_sample(samples[i], sample)))

    source: tuple[object, ...] = (
        (library.kiln_compile_memory, model, len(model))
        if isinstance(model, bytes)
        else (library.kiln_compile_file, c_path(model))
    )
    with failures.catching_interrupts():
        return Artifact(Handle(library.kiln_artifact_destroy, *source, chosen, ctypes.byref(callbacks)))


def describe_options() -> dict[str, Any]:
    """The JSON schema of `compile`'s options."""
    return dict(json.loads(text_from(library.kiln_describe_options)))


def describe_compiler() -> dict[str, Any]:
    """The targets with their formats and devices, and the operators that can be imported."""
    return dict(json.loads(text_from(library.kiln_describe_compiler)))
