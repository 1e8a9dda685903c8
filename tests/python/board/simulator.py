"""For MicroPython: a kmodel in a K210's main memory, run by `ncc infer`."""

import math
import os
import struct

import uctypes


class Model:
    def __init__(self, path):
        assert path.startswith("/sd/")
        self.path = path[4:]
        with open(self.path, "rb") as file:
            head = file.read(1024)
        self.version = 4 if head.startswith(b"LDMK") else 3
        if self.version == 3:
            size, count = struct.unpack_from("<II", head, 20)
            self.outputs = [struct.unpack_from("<II", head, 28 + 8 * i) for i in range(count)]
        else:
            size, _, inputs, count = struct.unpack_from("<IIII", head, 20)
            self.outputs = [struct.unpack_from("<II", head, 48 + 32 * inputs + 16 * i) for i in range(count)]
        self.memory = bytearray(size)

    def run(self, data):
        with open("in.bin", "wb") as file:
            file.write(data)
        assert os.system("ncc infer '" + self.path + "' out --dataset in.bin --dataset-format raw >/dev/null") == 0
        with open("out/in.bin", "rb") as file:
            for start, size in self.outputs:
                self.memory[start : start + size] = file.read(size)

    def output(self, index):
        start, size = self.outputs[index]
        return uctypes.bytearray_at(uctypes.addressof(self.memory) + start, size)

    def regions(self, anchors, grid, picture, classes, threshold):
        """What a YOLOv2 decoder makes of the output, as x, y, width, height, class and score, with no suppression."""
        cells = grid[0] * grid[1]
        values = struct.unpack("<" + str(len(anchors) // 2 * (5 + classes) * cells) + "f", self.output(0))
        found = []
        for anchor in range(len(anchors) // 2):
            for cell in range(cells):
                t = [values[(anchor * (5 + classes) + i) * cells + cell] for i in range(5 + classes)]
                x, y, objectness = (1 / (1 + math.exp(-t[i])) for i in (0, 1, 4))
                score = objectness / sum(math.exp(one - max(t[5:])) for one in t[5:])
                width, height = (math.exp(t[2 + i]) * anchors[2 * anchor + i] / grid[i] * picture[i] for i in (0, 1))
                x, y = (cell % grid[0] + x) / grid[0] * picture[0], (cell // grid[0] + y) / grid[1] * picture[1]
                if score > threshold:
                    found.append((x - width / 2, y - height / 2, width, height, t[5:].index(max(t[5:])), score))
        return found
