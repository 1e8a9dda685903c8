"""Stands in for CanMV's module, with the arguments and the object's layout that its source has."""

import struct

import uctypes
from simulator import Model


class KPU:
    def load_kmodel(self, path):
        self.model = Model(path)
        self.fields = bytearray(96)

    def run_with_output(self, given):
        if isinstance(given, str):
            with open(given[4:], "rb") as file:
                self.model.run(file.read())
        else:
            self.model.run(given.pix_ai)
        first = self.model.output(0)
        self.output, self.output_size = struct.pack("<Q", uctypes.addressof(first)), struct.pack("<Q", len(first))
        addresses = uctypes.addressof(self.output), uctypes.addressof(self.output_size)
        struct.pack_into("<IIQQ", self.fields, 56, len(self.model.outputs), 12345, *addresses)

    def init_yolo2(
        self, anchor, anchor_num, img_w, img_h, net_w, net_h, layer_w, layer_h, threshold, nms_value, classes
    ):
        assert len(anchor) == 2 * anchor_num and (img_w, img_h) == (net_w, net_h)
        self.yolo = (anchor, (layer_w, layer_h), (img_w, img_h), classes, threshold)

    def regionlayer_yolo2(self):
        return self.model.regions(*self.yolo)
