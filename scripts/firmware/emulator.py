"""Compiles a model, and runs it with TFLite Micro, with Kiln's runtime, and as firmware under QEMU."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite_micro.python.tflite_micro import runtime

import kiln

Array = NDArray[Any]
Calls = Sequence[Sequence[Array]]  # The inputs, or the outputs, of some calls in a row.

BOARD_SOURCES = Path(__file__).parents[2] / "tests" / "firmware"
SOFT_FLOAT_ROUTINE = re.compile(r"__aeabi_([fd]|u?[il]2[fd]|c[fd])\w*|__\w+[sd]f[23]\b|__float\w+|__fix\w+")


@dataclass(frozen=True)
class Core:
    name: str
    flags: str
    machine: str
    mhz: int = 25  # Of the board's timer.
    flash: int = 0
    ram: int = 0x20000000

    @property
    def is_arm(self) -> bool:
        return self.name.startswith("cortex")

    def tool(self, name: str) -> str:
        return f"{'arm-none-eabi' if self.is_arm else 'riscv64-unknown-elf'}-{name}"

    def compiler(self, name: str) -> list[str]:
        library = f"-mcpu={self.name} -mthumb --specs=nano.specs" if self.is_arm else "--specs=picolibc.specs"
        return [self.tool(name), *f"{library} {self.flags} -ffunction-sections -fdata-sections".split()]


CORES = [
    Core("cortex-m0plus", "", "mps2-an385"),
    Core("cortex-m3", "", "mps2-an385"),
    Core("cortex-m4", "-mfloat-abi=hard -mfpu=fpv4-sp-d16", "mps2-an386"),
    Core("cortex-m7", "-mfloat-abi=hard -mfpu=fpv5-sp-d16", "mps2-an500"),
    Core("cortex-m33", "-mfloat-abi=hard", "mps3-an547", mhz=32),
    Core("cortex-m55", "-mfloat-abi=hard", "mps3-an547", mhz=32),
    Core("rv32imc", "-march=rv32imc -mabi=ilp32", "virt -bios none", flash=0x80000000, ram=0x80400000),
]


def call(*command: str | Path, folder: Path | None = None) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3600, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr


def run_tflite_micro(model: Path, calls: Calls, outputs: int = 1) -> Calls:
    interpreter = runtime.Interpreter.from_file(str(model), arena_size=4 << 20)
    results = []
    for inputs in calls:
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(outputs)])
    return results


@dataclass(frozen=True)
class Measurement:
    outputs: Calls
    instructions: int
    flash: int
    stack: int
    float_routines: list[str]


class Build:
    """One model with one set of Kiln's options, as net.kiln and net.cpp in a folder of its own."""

    def __init__(self, command: Path, model: Path, folder: Path, options: Sequence[str], self_test: bool = False):
        self.folder, self.self_test = folder, self_test
        folder.mkdir(parents=True, exist_ok=True)
        call(command, "compile", model, *options, "-o", folder / "net.kiln")
        call(command, "compile", model, *options, *(["--self-test"] if self_test else []), "-o", folder / "net.cpp")
        self.info: dict[str, Any] = json.loads(call(command, "info", "--json", folder / "net.kiln"))

    @property
    def is_integer_only(self) -> bool:
        return any(tag["name"] == "integer-only" for tag in self.info["tags"])

    def run_on_host(self, calls: Calls) -> Calls:
        session = kiln.Session(kiln.Program(self.folder / "net.kiln"))
        return [[array.copy() for array in session.run(*inputs)] for inputs in calls]

    def run_on(self, core: Core, calls: Calls, flags: Sequence[str] = ("-O2",)) -> Measurement:
        # With -nostdinc++ it is as if the toolchain had no C++ library.
        strict = ["-std=c++17", "-nostdinc++", "-Wall", "-Wextra", "-Werror"]
        call(*core.compiler("g++"), *strict, *flags, "-c", "net.cpp", folder=self.folder)
        shapes = [np.zeros(port["shape"], port["dtype"]) for port in self.info["outputs"]]
        baseline = self._link(core, calls[0], shapes, "-DNO_MODEL")
        flash = self._link(core, calls[0], shapes, "net.o") - baseline

        (self.folder / "input.bin").write_bytes(b"".join(array.tobytes() for inputs in calls for array in inputs))
        emulator = f"qemu-system-{'arm' if core.is_arm else 'riscv32'} -M {core.machine} -icount shift=0 -semihosting"
        printed = call(*f"{emulator} -nographic -monitor none -serial none -kernel net.elf".split(), folder=self.folder)
        figures = {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", printed)}
        with (self.folder / "output.bin").open("rb") as file:
            outputs = [[np.fromfile(file, a.dtype, a.size).reshape(a.shape) for a in shapes] for _ in calls]
        symbols = call(core.tool("nm"), self.folder / "net.elf")
        routines = [match[0] for match in SOFT_FLOAT_ROUTINE.finditer(symbols)]
        return Measurement(outputs, figures["instructions"], flash, figures["stack"], routines)

    def broken_promises(self, measured: Measurement) -> list[str]:
        """Where an optimised build is not as `kiln info` said."""
        needs = self.info["footprint"]
        broken = [
            f"{what} is {used} bytes, and the bound {needs[what]}"
            for what, used in (("flash", measured.flash), ("stack", measured.stack))
            if used > needs[what]
        ]
        return broken + [f"it links {name}" for name in measured.float_routines if self.is_integer_only]

    def _link(self, core: Core, inputs: Sequence[Array], outputs: Sequence[Array], model: str) -> int:
        """Gives the bytes of flash."""
        macros = {
            "CLOCK_MHZ": core.mhz,
            "INPUT_SIZES": ",".join(str(array.nbytes) for array in inputs),
            "OUTPUT_SIZES": ",".join(str(array.nbytes) for array in outputs),
            "TENSOR_BYTES": sum(array.nbytes + 3 for array in (*inputs, *outputs)),
            # The integer kernels make no unaligned access, which would be slow. The C library's memcpy may.
            **({"TRAP_UNALIGNED": 1} if self.is_integer_only and not self.self_test else {}),
        }
        call(
            *core.compiler("gcc"),
            *["-O2", "-fno-tree-loop-distribute-patterns", "-Wall", "-Wextra", "-Werror", "-I."],
            *["-nostartfiles", "-Wl,--gc-sections"],
            *(f"-D{name}={value}" for name, value in macros.items()),
            f"-Wl,--defsym=FLASH={core.flash},--defsym=FLASH_BYTES=512K,--defsym=RAM={core.ram}",
            f"-T{BOARD_SOURCES / 'link.ld'}",
            BOARD_SOURCES / "firmware.c",
            BOARD_SOURCES / ("board_arm.c" if core.is_arm else "board_riscv.c"),
            *f"{model} -lm -o net.elf".split(),
            folder=self.folder,
        )
        text, data = call(core.tool("size"), self.folder / "net.elf").splitlines()[1].split()[:2]
        return int(text) + int(data)


def differing(actual: Calls, expected: Calls) -> list[int]:
    """The outputs whose bytes differ in any call."""
    pairs = [pair for calls in zip(actual, expected, strict=True) for pair in enumerate(zip(*calls, strict=True))]
    return sorted({index for index, (ours, theirs) in pairs if ours.tobytes() != theirs.tobytes()})
