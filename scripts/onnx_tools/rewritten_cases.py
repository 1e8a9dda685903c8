"""A small CNN and a small BERT, in each form that ONNX Runtime's optimiser and quantiser give them."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import torch
import transformers
from case import Array, Case
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from torch import nn

# Two right implementations round a tie differently now and then, and later layers carry that step on.
QUANTIZED = 0.03


class Cnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1), nn.SiLU())
        self.side = nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.Conv2d(16, 16, 1), nn.LeakyReLU(0.1))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 9))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.stem(x)
        features = torch.cat([x + self.block(x), self.side(x)], 1)
        return features, self.head(features).softmax(1)


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"vocab_size": 99, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        config = transformers.BertConfig.from_dict(sizes | {"intermediate_size": 128}, attn_implementation="eager")
        self.bert = transformers.AutoModel.from_config(config)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> object:
        return self.bert(ids, mask, types).last_hidden_state


def settings_for(weights: QuantType) -> dict[str, object]:
    """Without VNNI, ONNX Runtime's products with int8 weights saturate unless those have 7 bits."""
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    return {"weight_type": weights, "reduce_range": weights == QuantType.QInt8, "extra_options": extra}


def float_and_dynamic(name: str, source: Path, inputs: list[Array]) -> Iterator[Case]:
    target = source.with_name("rewritten.onnx")
    yield Case(f"{name} float", onnx.load(source), inputs)
    for weights in (QuantType.QInt8, QuantType.QUInt8):
        quantization.quantize_dynamic(source, target, **settings_for(weights))
        yield Case(f"{name} dynamic {weights}", onnx.load(target), inputs, QUANTIZED)


def calibrated(name: str, source: Path, inputs: list[Array]) -> Iterator[Case]:
    target = source.with_name("rewritten.onnx")
    feed = dict(zip((entry.name for entry in onnx.load(source).graph.input), inputs, strict=True))
    for (form, activations, weights), per_channel in product(
        (
            (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
            (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
            (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
            (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QUInt8),
            (QuantFormat.QDQ, QuantType.QInt16, QuantType.QInt16),
            (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt4),
            (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QUInt4),
        ),
        (False, True),
    ):
        samples = SimpleNamespace(get_next=iter([feed, None]).__next__)
        settings = settings_for(weights) | {"activation_type": activations, "per_channel": per_channel}
        quantization.quantize_static(source, target, samples, form, **settings)
        label = f"{name} {form} {activations} {weights} per channel {per_channel}"
        yield Case(label, onnx.load(target), inputs, QUANTIZED)


def optimized(case: Case, scratch: Path) -> Case:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(scratch)
    onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    return replace(case, name=f"{case.name}, optimised", model=onnx.load(scratch))


def cases() -> Iterator[Case]:
    torch.manual_seed(1)
    picture = [torch.randn(1, 3, 32, 32)]
    sentence = [torch.randint(99, (1, 12)), (torch.arange(12) < 9).long()[None], (torch.arange(12) > 4).long()[None]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for model, given in ((Cnn(), picture), (Bert(), sentence)):
            torch.onnx.export(model.eval(), tuple(given), path, dynamo=False, opset_version=17)
            inputs = [x.numpy() for x in given]
            name = type(model).__name__
            for case in (*float_and_dynamic(name, path, inputs), *calibrated(name, path, inputs)):
                yield from (case, optimized(case, path.with_name("optimized.onnx")))

        for symmetric in (False, True):
            quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=symmetric)
            quantizer.process()
            yield Case(f"Bert in blocks of int4, symmetric {symmetric}", quantizer.model.model, inputs)
        optimizer.optimize_model(str(path), "bert", 4, 64).save_model_to_file(str(path))
        yield from float_and_dynamic("fused Bert", path, inputs)
