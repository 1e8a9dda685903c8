"""Stands in for MaixPy's module, with the arguments that its source takes."""

import struct

from simulator import Model


class Found:
    def __init__(self, *numbers):
        for name, number in zip(("x", "y", "w", "h", "classid", "value"), numbers):  # noqa: B905
            setattr(self, name, lambda number=number: number)


def load(path):
    return Model(path)


def set_outputs(task, index, width, height, channels):
    assert task.version == 4 and 4 * width * height * channels == task.outputs[index][1]
    task.shape = (width, height, channels)


def forward(task, given, out_index=0, dma=-1):
    task.run(b"".join([struct.pack("<f", x) for x in given]) if isinstance(given, list) else given.pix_ai)
    return task.output(out_index)


def get_output(task, index):
    return task.output(index)


def init_yolo2(task, threshold, nms_value, anchor_number, anchor, dma=-1):
    assert isinstance(threshold, float) and 0 <= nms_value <= 1 and len(anchor) == 2 * anchor_number
    task.yolo = (threshold, anchor)


def run_yolo2(task, picture):
    task.run(picture.pix_ai)
    width, height, channels = task.shape
    threshold, anchors = task.yolo
    found = task.regions(anchors, (width, height), picture.size, channels // 5 - 5, threshold)
    return [Found(*numbers) for numbers in found] or None
