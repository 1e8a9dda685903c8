"""Puts the larger networks in a folder as ONNX, from their publishers' weights. Those that are there already stay.

export_large.py FOLDER
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, WhisperModel

PICTURE = (1, 3, 224, 224)
PUBLISHED = {"minilm": "onnx/model.onnx", "minilm_quantized": "onnx/model_quantized.onnx"}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


# The two small classifiers are untrained, which makes no difference to their time.
EXPORTS: dict[str, tuple[Callable[[], torch.nn.Module], tuple[int, ...]]] = {
    "resnet18": (lambda: timm.create_model("resnet18.a1_in1k", pretrained=True), PICTURE),
    "resnet50": (lambda: timm.create_model("resnet50.a1_in1k", pretrained=True), PICTURE),
    "mobilenet_v3_small": (lambda: timm.create_model("mobilenetv3_small_100"), PICTURE),
    "efficientnet_lite0": (lambda: timm.create_model("efficientnet_lite0"), PICTURE),
    "dinov2_small": (lambda: FirstOutput(AutoModel.from_pretrained("facebook/dinov2-small")), PICTURE),
    "whisper_tiny": (lambda: FirstOutput(WhisperModel.from_pretrained("openai/whisper-tiny").encoder), (1, 80, 3000)),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in PUBLISHED.items():
        if not (folder / f"{name}.onnx").exists():
            shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), folder / f"{name}.onnx")
    for name, (make, shape) in EXPORTS.items():
        if not (folder / f"{name}.onnx").exists():
            torch.onnx.export(
                make().eval(), (torch.zeros(shape),), folder / f"{name}.onnx", dynamo=False, opset_version=17
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
