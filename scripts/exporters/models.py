"""The same kinds of network in PyTorch and Keras, with seeded weights where no trained ones are used."""

import os
from collections.abc import Callable
from typing import Any

os.environ.setdefault("KERAS_BACKEND", "tensorflow")

import keras
import numpy as np
import timm
import torch
import torchvision
from keras import layers
from torch import nn

IMAGE = (1, 3, 224, 224)
SMALL_IMAGE = (1, 3, 64, 64)
FRAMES = (1, 49, 10)

Shape = tuple[int, ...]


class UNet(nn.Module):
    """One level goes up by a transposed convolution, and the other by a bilinear resize."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.block(a, b) for a, b in [(3, 8), (8, 16), (16, 32)])
        self.transposed = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.up = nn.ModuleList([self.block(32, 16), self.block(24, 8)])
        self.head = nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        first = self.down[0](x)
        second = self.down[1](nn.functional.max_pool2d(first, 2))
        x = self.down[2](nn.functional.max_pool2d(second, 2))
        x = self.up[0](torch.cat([self.transposed(x), second], 1))
        x = nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up[1](torch.cat([x, first], 1)))


class KeywordGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Conv1d(10, 16, 3, padding=1)
        self.gru = nn.GRU(16, 32, num_layers=2, batch_first=True)
        self.classes = nn.Linear(32, 12)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states, _ = self.gru(torch.relu(self.front(x.transpose(1, 2))).transpose(1, 2))
        return self.classes(states[:, -1])


def seeded_torch(make: Callable[[], nn.Module], shape: Shape) -> tuple[nn.Module, Shape]:
    """Untrained batch norms let the signal fade until only biases reach the output, so they get real statistics."""
    torch.manual_seed(0)
    model = make().train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, *shape[1:]))
    return model.eval(), shape


def small_vit() -> nn.Module:
    return timm.create_model("vit_tiny_patch16_224", img_size=64, patch_size=8, depth=3, num_classes=10)


TORCH_MODELS: dict[str, Callable[[], tuple[nn.Module, Shape]]] = {
    "resnet18": lambda: (timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), IMAGE),
    "mobilenet_v3": lambda: seeded_torch(torchvision.models.mobilenet_v3_small, IMAGE),
    "efficientnet_b0": lambda: seeded_torch(torchvision.models.efficientnet_b0, IMAGE),
    "shufflenet_v2": lambda: seeded_torch(torchvision.models.shufflenet_v2_x0_5, IMAGE),
    "unet": lambda: seeded_torch(UNet, SMALL_IMAGE),
    "vit": lambda: seeded_torch(small_vit, SMALL_IMAGE),
    "gru": lambda: seeded_torch(KeywordGru, FRAMES),
}


def conv_norm(x: Any, filters: int, size: int, stride: int = 1, relu: bool = True) -> Any:
    x = layers.BatchNormalization()(layers.Conv2D(filters, size, stride, padding="same", use_bias=False)(x))
    return layers.ReLU()(x) if relu else x


def keras_resnet18(x: Any) -> Any:
    x = layers.MaxPool2D(3, 2, padding="same")(conv_norm(x, 64, 7, 2))
    for filters, stride in [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]:
        shortcut = x if stride == 1 else conv_norm(x, filters, 1, stride, relu=False)
        x = layers.ReLU()(shortcut + conv_norm(conv_norm(x, filters, 3, stride), filters, 3, relu=False))
    return layers.Dense(1000)(layers.GlobalAveragePooling2D()(x))


def keras_shufflenet(x: Any) -> Any:
    def depthwise(y: Any, stride: int) -> Any:
        return layers.BatchNormalization()(layers.DepthwiseConv2D(3, stride, padding="same")(y))

    x = layers.MaxPool2D(3, 2, padding="same")(conv_norm(x, 24, 3, 2))
    for half, stride in [(24, 2), (24, 1), (24, 1), (48, 2), (48, 1), (48, 1)]:
        left, right = keras.ops.split(x, 2, -1) if stride == 1 else (conv_norm(depthwise(x, 2), half, 1), x)
        x = layers.Concatenate()([left, conv_norm(depthwise(conv_norm(right, half, 1), stride), half, 1)])
        side = x.shape[1]
        x = layers.Reshape((side, side, 2 * half))(
            layers.Permute((1, 2, 4, 3))(layers.Reshape((side, side, 2, half))(x))
        )
    return layers.Dense(10)(layers.GlobalAveragePooling2D()(x))


def keras_unet(x: Any) -> Any:
    first = conv_norm(x, 8, 3)
    second = conv_norm(layers.MaxPool2D()(first), 16, 3)
    x = layers.Conv2DTranspose(16, 3, 2, padding="same")(conv_norm(layers.MaxPool2D()(second), 32, 3))
    x = layers.UpSampling2D(interpolation="bilinear")(conv_norm(layers.Concatenate()([x, second]), 16, 3))
    return layers.Conv2D(2, 1, activation="sigmoid")(conv_norm(layers.Concatenate()([x, first]), 8, 3))


def keras_vit(x: Any) -> Any:
    x = layers.Reshape((64, 48))(layers.Conv2D(48, 8, 8)(x))
    for _ in range(2):
        tokens = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, 16)(tokens, tokens)
        x = x + layers.Dense(48)(layers.Dense(96, activation="gelu")(layers.LayerNormalization()(x)))
    return layers.Dense(10)(layers.GlobalAveragePooling1D()(x))


def keras_gru(x: Any) -> Any:
    return layers.Dense(12)(layers.GRU(32)(layers.Conv1D(16, 3, padding="same", activation="relu")(x)))


def keras_application(make: Any) -> Callable[[Any], Any]:
    return lambda x: make(weights=None, input_tensor=x, classifier_activation=None).output


def seeded_keras(network: Callable[[Any], Any], shape: Shape) -> tuple[Any, Shape]:
    keras.utils.set_random_seed(0)
    x = keras.Input(batch_shape=shape)
    model = keras.Model(x, network(x))
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.random.default_rng(0).normal(size=shape).astype(np.float32), training=True)
    return model, shape


KERAS_MODELS: dict[str, Callable[[], tuple[Any, Shape]]] = {
    "resnet18": lambda: seeded_keras(keras_resnet18, (1, 128, 128, 3)),
    "mobilenet_v3": lambda: seeded_keras(keras_application(keras.applications.MobileNetV3Small), (1, 224, 224, 3)),
    "efficientnet_b0": lambda: seeded_keras(keras_application(keras.applications.EfficientNetB0), (1, 224, 224, 3)),
    "shufflenet_v2": lambda: seeded_keras(keras_shufflenet, (1, 128, 128, 3)),
    "unet": lambda: seeded_keras(keras_unet, (1, 64, 64, 3)),
    "vit": lambda: seeded_keras(keras_vit, (1, 64, 64, 3)),
    "gru": lambda: seeded_keras(keras_gru, FRAMES),
}
