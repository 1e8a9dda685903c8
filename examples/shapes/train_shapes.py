"""Trains a small detector of shapes on synthetic pictures, and writes it and some pictures beside this script.

Its head and its export have the form of YOLOv8's. Needs the Python packages torch, onnx, numpy and pillow.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image, ImageDraw
from torch import nn

HERE = Path(__file__).parent
NAMES = ("circle", "square", "triangle")
WIDTH, HEIGHT, STRIDE, BINS = 160, 128, 8, 8

Objects = list[tuple[int, int, int, int]]  # Each is a class, left, top and side.
random = np.random.default_rng(0)


def make_picture() -> tuple[Image.Image, Objects]:
    """Up to three light shapes on a dark, mottled ground."""
    ground = Image.fromarray(random.integers(0, 130, (4, 5, 3), np.uint8))
    picture = ground.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(picture)
    objects: Objects = []
    for _ in range(3):
        kind, side = int(random.integers(len(NAMES))), int(random.integers(24, 56))
        x, y = int(random.integers(WIDTH - side)), int(random.integers(HEIGHT - side))
        if any(x < u + other and u < x + side and y < v + other and v < y + side for _, u, v, other in objects):
            continue
        colour = tuple(random.permutation([255, *random.integers(40, 256, 2)]).tolist())
        if NAMES[kind] == "triangle":
            draw.polygon([(x, y + side), (x + side, y + side), (x + side / 2, y)], colour)
        else:
            (draw.ellipse if NAMES[kind] == "circle" else draw.rectangle)((x, y, x + side, y + side), colour)
        objects.append((kind, x, y, side))
    return picture, objects


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """Each cell predicts its classes, and its distance to each side of a box as a distribution over BINS cells."""

    def __init__(self) -> None:
        super().__init__()
        layers = [(3, 8, 2), (8, 16, 2), (16, 24, 2), (24, 24, 1), (24, 24, 1), (24, 24, 1)]
        self.backbone = nn.Sequential(*(convolution(*layer) for layer in layers))
        self.sides, self.classes = nn.Conv2d(24, 4 * BINS, 1), nn.Conv2d(24, len(NAMES), 1)
        nn.init.constant_(self.classes.bias, -4)
        rows, columns = torch.meshgrid(torch.arange(HEIGHT // STRIDE), torch.arange(WIDTH // STRIDE), indexing="ij")
        self.centres = torch.stack([columns, rows]).flatten(1) + 0.5

    def corners_and_logits(self, pictures: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        features = self.backbone(pictures)
        bins = self.sides(features).view(-1, 4, BINS, self.centres.shape[1]).transpose(1, 2).softmax(1)
        distances = nn.functional.conv2d(bins, torch.arange(float(BINS)).view(1, BINS, 1, 1))[:, 0]
        return self.centres - distances[:, :2], self.centres + distances[:, 2:], self.classes(features).flatten(2)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        least, most, logits = self.corners_and_logits(pictures)
        return torch.cat([torch.cat([(least + most) / 2, most - least], 1) * STRIDE, logits.sigmoid()], 1)


def loss_of(detector: Detector, batch: list[tuple[Image.Image, Objects]]) -> torch.Tensor:
    """The cells near an object's centre are its positives."""
    pictures = torch.tensor(np.array([picture for picture, _ in batch])).permute(0, 3, 1, 2) / 255
    least, most, logits = detector.corners_and_logits(pictures)
    wanted, corners = torch.zeros_like(logits), torch.zeros(len(batch), 4, logits.shape[2])
    for index, (_, objects) in enumerate(batch):
        for kind, x, y, side in objects:
            box = torch.tensor([x, y, x + side, y + side])[:, None] / STRIDE
            is_near = (detector.centres - (box[:2] + box[2:]) / 2).abs().amax(0) < 1
            wanted[index, kind, is_near], corners[index, :, is_near] = 1, box
    box_errors = (torch.cat([least, most], 1) - corners).abs().mean(1) * wanted.amax(1)
    class_errors = nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    return (class_errors + 2 * box_errors.sum()) / wanted.sum()


def save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def main() -> None:
    torch.manual_seed(0)
    detector, steps = Detector(), 1200
    optimizer = torch.optim.AdamW(detector.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(detector, [make_picture() for _ in range(12)]).backward()
        optimizer.step()
        schedule.step()

    path, example = HERE / "model.onnx", (torch.zeros(1, 3, HEIGHT, WIDTH),)
    torch.onnx.export(detector.eval(), example, path, input_names=["images"], output_names=["output0"], dynamo=False)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"names": str(dict(enumerate(NAMES)))})
    onnx.save(model, path)

    for index in range(30):
        save(make_picture()[0], HERE / f"calibration/{index:02}.jpg")
    (HERE / "test/labels").mkdir(parents=True, exist_ok=True)
    for index in range(10):
        picture, objects = make_picture()
        save(picture, HERE / f"test/images/{index}.jpg")
        rows = [
            f"{kind} {(x + side / 2) / WIDTH:.4f} {(y + side / 2) / HEIGHT:.4f} "
            f"{side / WIDTH:.4f} {side / HEIGHT:.4f}\n"
            for kind, x, y, side in objects
        ]
        (HERE / f"test/labels/{index}.txt").write_text("".join(rows))


if __name__ == "__main__":
    main()
