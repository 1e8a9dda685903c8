"""Quantises the demo model for the K210, and classifies its test pictures in the simulator.

python example.py examples/demo
"""

import sys
from pathlib import Path

import kiln


def main(demo: Path) -> None:
    artifact = kiln.compile(
        demo / "model.onnx",
        {"target": "k210", "normalize": "0to1", "calibration": demo / "calibration"},
        on_diagnostic=lambda diagnostic: print(f"{diagnostic.severity}: {diagnostic.message}", file=sys.stderr),
    )
    program = artifact.load()
    session = kiln.Session(program)
    pictures = kiln.Dataset(program, demo / "test")
    guesses = [session.run(*inputs)[0].argmax() for inputs in pictures]
    print(f"{(pictures.labels() == guesses).sum()} of {len(pictures)} right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
