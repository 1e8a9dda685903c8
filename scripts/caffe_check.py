"""Checks each Caffe layer against OpenCV's dnn module, on small networks with seeded weights.

It also fails if a layer in docs/operators.md has no case.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
RANDOM = np.random.default_rng(1)
MAP = (2, 4, 9, 8)
# tests/import/caffe checks these against their definitions.
NOT_IN_OPENCV = {
    "ArgMax",
    "Axpy",
    "Bias",
    "Clip",
    "DepthwiseConvolution",
    "Log",
    "Reduction",
    "Threshold",
    "Tile",
    "Upsample",
}


@dataclass
class Case:
    """One layer, which reads all the inputs and writes `tops`."""

    type: str
    parameters: str = ""
    blobs: Sequence[Array] = ()
    inputs: Sequence[Array] = ()
    tops: Sequence[str] = ("y",)

    def __post_init__(self) -> None:
        self.inputs = self.inputs or [values(*MAP)]

    def prototxt(self) -> str:
        lines = [
            f'input: "x{i}" input_shape {{ {" ".join(f"dim: {size}" for size in x.shape)} }}'
            for i, x in enumerate(self.inputs)
        ]
        ends = [f'bottom: "x{i}"' for i in range(len(self.inputs))] + [f'top: "{top}"' for top in self.tops]
        return "\n".join([*lines, f'layer {{ name: "y" type: "{self.type}" {" ".join(ends)} {self.parameters} }}\n'])

    def caffemodel(self) -> bytes:
        layer = field(1, b"y") + field(2, self.type.encode())
        for blob in self.blobs:
            layer += field(7, field(5, blob.tobytes()) + field(7, field(1, b"".join(map(varint, blob.shape)))))
        return field(100, layer)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number: int, contents: bytes) -> bytes:
    return varint(number * 8 + 2) + varint(len(contents)) + contents


def values(*shape: int, low: float = -2, high: float = 2) -> Array:
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def window_cases() -> Iterator[Case]:
    for window, size in (
        ("kernel_size: 3", (3, 3)),
        ("kernel_size: 3 stride: 2 pad: 1", (3, 3)),
        ("kernel_size: 4 stride: 2 pad: 1", (4, 4)),
        ("kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 2 stride_h: 2 stride_w: 1", (1, 3)),
        ("kernel_size: 2 kernel_size: 3", (2, 3)),
    ):
        for groups in (1, 2):
            text = f"convolution_param {{ num_output: 6 group: {groups} {window} }}"
            yield Case("Convolution", text, [values(6, 4 // groups, *size), values(6)])
            yield Case("Deconvolution", text, [values(4, 6 // groups, *size), values(6)])
    text = "convolution_param { num_output: 4 group: 4 kernel_size: 3 dilation: 2 pad: 2 bias_term: false }"
    yield Case("Convolution", text, [values(4, 1, 3, 3)])
    for method, (size1, stride, pad) in product(
        ("MAX", "AVE"), ((2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 1, 1), (4, 3, 2))
    ):
        for rounding in ("", "ceil_mode: false"):
            text = f"pooling_param {{ pool: {method} kernel_size: {size1} stride: {stride} pad: {pad} {rounding} }}"
            yield Case("Pooling", text)
    for method in ("MAX", "AVE"):
        yield Case("Pooling", f"pooling_param {{ pool: {method} global_pooling: true }}")
    yield Case("InnerProduct", "inner_product_param { num_output: 5 }", [values(5, 288), values(5)])
    yield Case("InnerProduct", "inner_product_param { num_output: 5 axis: 2 bias_term: false }", [values(5, 72)])


def normalization_cases() -> Iterator[Case]:
    for region in ("ACROSS_CHANNELS", "WITHIN_CHANNEL"):
        yield Case("LRN", f"lrn_param {{ local_size: 3 alpha: 0.5 beta: 0.6 norm_region: {region} }}")
    for weight in (1, 999.9, 0):
        blobs: list[Array] = [values(4) * weight, values(4, low=0.1) * weight, np.array([weight], np.float32)]
        yield Case("BatchNorm", "batch_norm_param { eps: 0.001 }", blobs)
    for variance, across in product(("true", "false"), repeat=2):
        yield Case("MVN", f"mvn_param {{ normalize_variance: {variance} across_channels: {across} }}")
    yield Case("Normalize", "norm_param { across_spatial: false channel_shared: false }", [values(4)])
    yield Case("Normalize", "norm_param { across_spatial: true channel_shared: true }", [values(1)])
    for axis in (1, 2, -1):
        yield Case("Softmax", f"softmax_param {{ axis: {axis} }}")


def elementwise_cases() -> Iterator[Case]:
    for name in ("AbsVal", "BNLL", "Dropout", "ELU", "ReLU", "Sigmoid", "Swish", "TanH"):
        yield Case(name)
    yield Case("ReLU6", inputs=[values(*MAP, high=9)])
    yield Case("ReLU", "relu_param { negative_slope: 0.1 }")
    yield Case("PReLU", "", [values(4)])
    yield Case("PReLU", "prelu_param { channel_shared: true }", [values(1)])
    yield Case("Power", "power_param { power: 1.5 scale: 0.5 shift: 2 }")
    yield Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }")
    for text in ("operation: PROD", "operation: MAX", "", "coeff: 2 coeff: -1 coeff: 0.5"):
        yield Case("Eltwise", f"eltwise_param {{ {text} }}", inputs=[values(*MAP) for _ in range(3)])
    yield Case("Scale", "scale_param { bias_term: true }", [values(4), values(4)])
    yield Case("Scale", "scale_param { axis: 2 num_axes: 2 }", [values(9, 8)])
    yield Case("Scale", "scale_param { axis: 0 }", inputs=[values(*MAP), values(2, 4)])


def shape_cases() -> Iterator[Case]:
    yield Case("Concat", inputs=[values(*MAP), values(2, 3, 9, 8)])
    yield Case("Concat", "concat_param { axis: -1 }", inputs=[values(*MAP), values(2, 4, 9, 1)])
    yield Case("Crop", "crop_param { offset: 1 offset: 2 }", inputs=[values(*MAP), values(2, 7, 5, 6)])
    yield Case("Crop", "crop_param { axis: 1 offset: 1 }", inputs=[values(*MAP), values(2, 3, 5, 6)])
    yield Case("Flatten")
    yield Case("Flatten", "flatten_param { axis: 1 end_axis: 2 }")
    yield Case("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }")
    yield Case("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 6 } }")
    yield Case("Reshape", "reshape_param { shape { dim: 2 dim: 2 } axis: 1 num_axes: 1 }")
    yield Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", inputs=[values(2, 6, 3, 3)])
    yield Case("Slice", "slice_param { slice_point: 3 }", tops=["a", "b"])
    yield Case("Slice", "slice_param { axis: 2 slice_point: 1 slice_point: 5 }", tops=["a", "b", "c"])
    yield Case("Split", tops=["a", "b"])


def detection_cases() -> Iterator[Case]:
    for text in (
        "min_size: 30 variance: 0.1 clip: false",
        "min_size: 30 max_size: 60 aspect_ratio: 2 aspect_ratio: 3 variance: [0.1, 0.1, 0.2, 0.2] clip: true",
        "min_size: 20 min_size: 40 aspect_ratio: 2 flip: false step: 16 offset: 0.25 variance: 0.2 clip: false",
    ):
        yield Case("PriorBox", f"prior_box_param {{ {text} }}", inputs=[values(1, 2, 5, 7), values(1, 3, 90, 120)])
    corners = values(60, 2, low=0, high=0.6)
    boxes = np.concatenate([corners, corners + values(60, 2, low=0.2, high=0.4)], 1)
    priors = np.stack([boxes, values(60, 4, low=0.05, high=0.1)]).reshape(1, 2, -1)
    for code, (candidates, kept) in product(("CORNER", "CENTER_SIZE"), ((100, 100), (10, 100), (100, 7))):
        text = (
            f"detection_output_param {{ num_classes: 4 share_location: true background_label_id: 0 code_type: {code} "
            f"confidence_threshold: 0.3 keep_top_k: {kept} nms_param {{ nms_threshold: 0.4 top_k: {candidates} }} }}"
        )
        yield Case("DetectionOutput", text, inputs=[values(1, 240), values(1, 240, low=0, high=1), priors])


FAMILIES = (window_cases, normalization_cases, elementwise_cases, shape_cases, detection_cases)


def run_opencv(folder: Path, case: Case) -> list[Array]:
    net = cv2.dnn.readNetFromCaffe(str(folder / "net.prototxt"), str(folder / "net.caffemodel"))
    for i, x in enumerate(case.inputs):
        net.setInput(x, f"x{i}")
    outputs: list[Array] = list(net.forwardAndRetrieve(["y"])[0])[: len(case.tops)]
    if case.type == "DetectionOutput":  # OpenCV pads the list and sorts it by score. SSD sorts by class first.
        rows = outputs[0][0, 0]
        return [np.array([[sorted(rows[rows[:, 2] > 0], key=lambda row: (row[1], -row[2]))]])]
    return outputs


def check(kiln: Path, case: Case) -> str | None:
    """What is wrong, if anything is."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net.prototxt").write_text(case.prototxt())
        (folder / "net.caffemodel").write_bytes(case.caffemodel())
        paths = [folder / f"x{i}.npy" for i in range(len(case.inputs))]
        for path, x in zip(paths, case.inputs, strict=True):
            np.save(path, x)
        command: list[str | Path] = [kiln, "run", folder / "net.caffemodel", *paths, "-o", folder]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            return run.stderr.strip()
        for index, expected in enumerate(run_opencv(folder, case)):
            actual = np.load(folder / f"output_{index}.npy")
            if actual.shape != expected.shape:
                return f"top {index} is {actual.shape}, not {expected.shape}"
            if not np.allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max()):
                return f"top {index} is off by {np.abs(actual - expected).max():g}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", type=Path, help="the kiln command")
    arguments = parser.parse_args()

    cases = [case for family in FAMILIES for case in family()]
    faults = [f"{case.type} {case.parameters}: {fault}" for case in cases if (fault := check(arguments.kiln, case))]
    print(f"{len(cases) - len(faults)} of {len(cases)} Caffe cases pass")
    table = (Path(__file__).resolve().parents[1] / "docs/operators.md").read_text().split("## Caffe")[1]
    listed = set(re.findall(r"^\| (\w+)", table.partition("--|\n")[2].partition("\n## ")[0], re.MULTILINE))
    faults += [f"{name} has no case" for name in sorted(listed - NOT_IN_OPENCV - {case.type for case in cases})]
    for fault in faults:
        print("FAILED", fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
