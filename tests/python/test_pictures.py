"""Resize, WarpAffine and ImageMake against OpenCV and Pillow."""

import cv2
import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

import kiln

WIDTH, HEIGHT = 37, 24
FRAMES = [(160, 120), (75, 49), (37, 24), (13, 9), (20, 90)]


def pixels_seen(options, *inputs):
    """What a network gets as its input, as height x width x 3."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3, HEIGHT, WIDTH]) for name in "xy")
    model = helper.make_model(
        helper.make_graph([helper.make_node("Abs", ["x"], ["y"])], "see", [x], [y]),
        opset_imports=[helper.make_opsetid("", 13)],
    )
    program = kiln.compile(model.SerializeToString(), {"mean": 0, "std": 1, **options}).load()
    shaped = [value.reshape(info.shape) for value, info in zip(inputs, program.inputs, strict=True)]
    return kiln.Session(program).run(*shaped)[0][0].transpose(1, 2, 0)


def noise(width, height):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


PEERS = {
    "nearest": lambda frame: np.asarray(Image.fromarray(frame).resize((WIDTH, HEIGHT), Image.NEAREST)),
    "bilinear": lambda frame: cv2.resize(frame, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR),
    "antialiased": lambda frame: np.asarray(Image.fromarray(frame).resize((WIDTH, HEIGHT), Image.BILINEAR)),
}


@pytest.mark.parametrize("method", PEERS)
@pytest.mark.parametrize(("width", "height"), FRAMES)
def test_resize_is_within_one_level(method, width, height):
    frame = noise(width, height)
    seen = pixels_seen({"frame": f"{width}x{height}", "resize": method}, frame)
    difference = np.abs(seen - PEERS[method](frame))
    if method == "nearest":  # Pillow's floating point may go either way where two pixels are equally near.
        difference[(2 * np.arange(HEIGHT) + 1) * height % (2 * HEIGHT) == 0] = 0
        difference[:, (2 * np.arange(WIDTH) + 1) * width % (2 * WIDTH) == 0] = 0
    assert difference.max() <= 1


@pytest.mark.parametrize(("angle", "scale"), [(0, 1), (17, 0.6), (-100, 1.7), (180, 0.3)])
def test_warp_is_within_one_level_of_opencv(angle, scale):
    frame = noise(64, 48)
    matrix = cv2.getRotationMatrix2D((20.3, 14.1), angle, scale).astype(np.float32)
    seen = pixels_seen({"frame": "64x48", "warp": True}, frame, matrix)
    assert np.abs(seen - cv2.warpAffine(frame, matrix, (WIDTH, HEIGHT))).max() <= 1


def test_each_frame_format_gives_the_picture():
    rgb = noise(WIDTH, HEIGHT)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    packed = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR565)

    def seen(name, frame):
        return pixels_seen({"frame": f"{WIDTH}x{HEIGHT}", "frame-format": name}, frame)

    assert (seen("rgb888-planar", rgb.transpose(2, 0, 1)) == rgb).all()
    assert (seen("bgr888", rgb[..., ::-1]) == rgb).all()
    assert (seen("grey", grey) == grey[..., None]).all()
    # OpenCV leaves the missing low bits zero, where Kiln repeats the high ones so that white stays white.
    for name, frame in {"rgb565": packed, "rgb565-be": packed[..., ::-1]}.items():
        high_bits = seen(name, frame).astype(np.uint8) & np.uint8([0xF8, 0xFC, 0xF8])
        assert (high_bits == cv2.cvtColor(packed, cv2.COLOR_BGR5652RGB)).all()
