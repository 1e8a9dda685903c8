"""Times Kiln in turns with ONNX Runtime, LiteRT and OpenVINO, in one process, and prints Markdown tables."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from runners import PEERS, Array, Kiln, Peer, Run
from turns import print_header, print_row, take_turns

FLOAT_TOLERANCE = 1e-3  # Of the largest magnitude.
LEAST_STEPS = 3


@dataclass
class Model:
    """A folder of the zoo."""

    folder: Path
    compiled: Path

    def __post_init__(self) -> None:
        self.name = self.folder.name
        self.facts = json.loads((self.folder / "model.json").read_text())
        self.file = self.folder / f"model.{self.facts['format']}"
        self.sample_file = self.folder / "case_0/input_0.npy"
        self.sample: Array = np.load(self.sample_file)
        self.peers = [peer for peer in PEERS if self.file.suffix in peer.suffixes]

    def agrees(self, ours: list[Array], theirs: list[Array]) -> bool:
        """Runtimes round integer layers differently, so those may be twice as far apart as one peer's own two paths."""
        for a, b in zip(ours, theirs, strict=True):
            allowed = FLOAT_TOLERANCE * np.abs(b).max()
            if "int8" in self.facts["precision"]:
                allowed = max(2 * self.facts["cross_check"]["max_abs_diff"], 0 if b.dtype.kind == "f" else LEAST_STEPS)
            if a.shape != b.shape or not np.abs(a.astype(float) - b).max() <= allowed:
                return False
        return True


def multiply_add_limits(benchmarks: Path) -> tuple[float, float]:
    """GMAC/s of a loop of nothing but float multiply-adds, on one thread and on two."""
    command = [f"{benchmarks}", "--benchmark_filter=MultiplyAdd", "--benchmark_format=json", "--benchmark_min_time=0.2"]
    one, two = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["benchmarks"]
    return one["MAC/s"] / 1e9, two["MAC/s"] / 1e9


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.library: Path = arguments.build / "lib/libkiln.so"
        self.kiln = Kiln(self.library)
        self.turns: int = arguments.turns
        self.take_turns = partial(take_turns, turns=arguments.turns, seconds=arguments.turn_seconds)
        self.limit, self.limit_of_two = multiply_add_limits(arguments.build / "bin/kiln_benchmarks")
        self.notes: list[str] = []

    def load_peer(self, peer: Peer, model: Model, ours: list[Array]) -> Run | None:
        """A model's own runtime must load it and agree. Another is left out if it cannot load it."""
        try:
            run = peer.start()(model.file, model.sample, 1)
        except RuntimeError:
            if peer is model.peers[0]:
                raise
            self.notes.append(f"{peer.name} cannot load {model.name}.")
            return None
        if not model.agrees(ours, run()):
            if peer is model.peers[0]:
                sys.exit(f"Kiln and {peer.name} disagree on {model.name}")
            self.notes.append(f"{peer.name}'s outputs for {model.name} are outside the tolerance; it is timed anyway.")
        return run

    def speed(self, models: list[Model]) -> None:
        print_header("Model", "Kiln ms", "Share of peak", *(f"vs {peer.name}" for peer in PEERS), "vs fastest")
        own, fastest = [], []
        for model in models:
            kiln = self.kiln.load(model.compiled, model.sample, 1)
            runs = {peer: run for peer in model.peers if (run := self.load_peer(peer, model, kiln()))}
            (milliseconds, _), *others = self.take_turns([kiln, *runs.values()])
            ratios = {peer: ratio for peer, (_, ratio) in zip(runs, others, strict=True)}
            own.append(ratios[model.peers[0]])
            fastest.append(min(ratios.values()))
            share = model.facts["macs"] / milliseconds / 1e6 / self.limit
            cells = (f"{ratios[peer]:.2f}x" if peer in ratios else "" for peer in PEERS)
            print_row(model.name, f"{milliseconds:.3f}", f"{share:.0%}", *cells, f"{fastest[-1]:.2f}x")
        print(f"\nThe float multiply-add limit is {self.limit:.1f} GMAC/s.")
        for title, speedups in (("each file's own runtime", own), ("the fastest peer", fastest)):
            mean = statistics.geometric_mean(speedups)
            print(f"Against {title}: geometric mean {mean:.2f}x, least {min(speedups):.2f}x.")
        print(*self.notes, sep="\n")

    def threads(self, models: list[Model]) -> None:
        print_header("Model", "MMAC", "Two threads, ms", "vs one")
        for model in models:
            runs = [self.kiln.load(model.compiled, model.sample, threads) for threads in (2, 1)]
            if not all(map(np.array_equal, runs[0](), runs[1]())):
                sys.exit(f"two threads change the outputs of {model.name}")
            (milliseconds, _), (_, ratio) = self.take_turns(runs)
            print_row(model.name, f"{model.facts['macs'] / 1e6:.1f}", f"{milliseconds:.3f}", f"{ratio:.2f}x")
        print(f"\nThe multiply-add loop itself gains {self.limit_of_two / self.limit:.2f}x from two threads.")

    def baseline(self, models: list[Model], library: Path) -> None:
        """Each library compiles its own file. Above 1, this build is the faster."""
        other = Kiln(library)
        print_header("Model", "One thread", "Two threads", "Compiling")
        rows = []
        for model in models:
            file = model.compiled.with_suffix(".other.kiln")
            other.compile(model.file, file)
            both = ((self.kiln, model.compiled), (other, file))
            runs = [[kiln.load(file, model.sample, threads) for kiln, file in both] for threads in (1, 2)]
            compiles = [partial(kiln.compile, model.file, file) for kiln, file in both]
            rows.append([*(self.take_turns(pair)[1][1] for pair in runs), self.take_turns(compiles)[1][1]])
            print_row(model.name, *(f"{ratio:.2f}x" for ratio in rows[-1]))
        print_row(
            "Geometric mean", *(f"{statistics.geometric_mean(column):.2f}x" for column in zip(*rows, strict=True))
        )

    def loading(self, models: list[Model]) -> None:
        def measure(runtime: str | Path, file: Path, model: Model) -> str:
            script = Path(__file__).with_name("first_result.py")
            command = [str(word) for word in (sys.executable, script, runtime, file, model.sample_file)]
            results = [subprocess.run(command, capture_output=True, check=False) for _ in range(min(self.turns, 3))]
            if any(result.returncode != 0 for result in results):
                return "fails"
            milliseconds, mebibytes = (
                statistics.median(map(float, values))
                for values in zip(*(r.stdout.split() for r in results), strict=True)
            )
            return f"{milliseconds:.1f} ms, {mebibytes:.1f} MiB"

        print_header("Model", "Compile ms", "Kiln", "Own runtime", "OpenVINO")
        for model in models:
            start = time.perf_counter()
            self.kiln.compile(model.file, model.compiled)
            compile_ms = 1000 * (time.perf_counter() - start)
            theirs = (measure(peer.name, model.file, model) for peer in model.peers)
            print_row(model.name, f"{compile_ms:.0f}", measure(self.library, model.compiled, model), *theirs)


def main() -> None:
    tables = ("speed", "threads", "loading")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("zoo", type=Path, help="a folder for each model, with model.json and case_0/input_0.npy")
    parser.add_argument("models", nargs="*", help="all by default")
    parser.add_argument("--table", choices=tables, action="append", help="all by default")
    parser.add_argument("--baseline", type=Path, help="another libkiln.so, to compare with in place of the peers")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--turn-seconds", type=float, default=0.1)
    arguments = parser.parse_intermixed_args()
    comparison = Comparison(arguments)
    names = arguments.models or sorted(file.parent.name for file in arguments.zoo.glob("*/model.json"))
    with tempfile.TemporaryDirectory() as scratch:
        models = [Model(arguments.zoo / name, Path(scratch, f"{name}.kiln")) for name in names]
        for model in models:
            comparison.kiln.compile(model.file, model.compiled)
        if arguments.baseline:
            comparison.baseline(models, arguments.baseline)
            return
        for table in arguments.table or tables:
            getattr(comparison, table)(models)


if __name__ == "__main__":
    main()
