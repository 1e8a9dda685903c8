"""Trains the demo classifier on Fashion-MNIST and writes it, sample images and its accuracy beside this script.

Needs Debian's dataset-fashion-mnist, and the Python packages torch, onnx, numpy and pillow.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

DATASET = Path("/usr/share/datasets/fashion-mnist")
HERE = Path(__file__).parent
SIDE = 28
CLASSES = 10
EPOCHS = 10
BATCH = 128

Bytes = NDArray[np.uint8]


def read_split(prefix: str) -> tuple[Bytes, Bytes]:
    """Returns images as [N, 28, 28] and labels as [N]. The offsets skip the IDX headers."""
    images = gzip.decompress((DATASET / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATASET / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, SIDE, SIDE), np.frombuffer(labels, np.uint8, offset=8)


def to_input(images: Bytes) -> torch.Tensor:
    return torch.tensor(images).unsqueeze(1) / 255.0


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


class SeparableResidual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = convolution(channels, channels, 3, groups=channels)
        self.pointwise = convolution(channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.pointwise(torch.relu(self.depthwise(x))))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16, 3)
        self.down1 = convolution(16, 32, 3, stride=2)
        self.block1 = SeparableResidual(32)
        self.down2 = convolution(32, 64, 3, stride=2)
        self.block2 = SeparableResidual(64)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classes = nn.Linear(64, CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = torch.relu(self.stem(x))
        x = self.block1(torch.relu(self.down1(x)))
        x = self.block2(torch.relu(self.down2(x)))
        return self.classes(self.pool(x).flatten(1))


def train(images: Bytes, labels: Bytes) -> nn.Module:
    model = Classifier()
    inputs, targets = to_input(images), torch.tensor(labels).long()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * -(-len(inputs) // BATCH))
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(inputs)).split(BATCH):
            loss = nn.functional.cross_entropy(model(inputs[batch]), targets[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
    return model.eval()


def save_samples(folder: str, images: Bytes, labels: Bytes, per_class: int) -> dict[str, int]:
    """Writes the first images of each class as FOLDER/CLASS/INDEX.png. Returns each file's index in the split."""
    saved = {}
    for label in range(CLASSES):
        (HERE / folder / str(label)).mkdir(parents=True, exist_ok=True)
        for index in np.flatnonzero(labels == label)[:per_class]:
            name = f"{folder}/{label}/{index:04}.png"
            Image.fromarray(images[index]).save(HERE / name, optimize=True)
            saved[name] = int(index)
    return saved


def main() -> None:
    torch.manual_seed(0)
    train_images, train_labels = read_split("train")
    test_images, test_labels = read_split("t10k")
    model = train(train_images, train_labels)
    torch.onnx.export(
        model,
        (to_input(test_images[:1]),),
        HERE / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        opset_version=13,
        dynamo=False,
    )

    save_samples("calibration", train_images, train_labels, per_class=5)
    samples = save_samples("test", test_images, test_labels, per_class=10)
    with torch.no_grad():
        logits = model(to_input(test_images)).numpy()
    correct = logits.argmax(1) == test_labels
    example, example_index = next(iter(samples.items()))
    results = {
        "top1_of_test_split": float(correct.mean()),
        "top1_of_test_folder": float(correct[list(samples.values())].mean()),
        "example": {"image": example, "logits": [round(float(x), 5) for x in logits[example_index]]},
    }
    (HERE / "pytorch_results.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
