"""The com.microsoft operators that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest
from against_runtime import check, floats, integers

MASKS = {
    "lengths": np.int32([5, 3]),
    "ends and starts": np.int32([5, 4, 1, 0]),
    "keys": np.int32([[1, 1, 1, 1, 0], [1, 1, 0, 1, 1]]),
    "pairs": np.tril(np.ones((2, 5, 5), np.int32)),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_takes_each_kind_of_mask(mask):
    body = "y = com.microsoft.Attention<num_heads = 2>(x, w, b, mask)"
    check(body, {"x": floats(2, 5, 8), "mask": MASKS[mask]}, {"w": floats(8, 24), "b": floats(24)})


def test_attention_with_a_past():
    body = 'y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", past)'
    inputs = {"x": floats(2, 3, 8), "past": floats(2, 2, 2, 4, 4)}
    check(body, inputs, {"w": floats(8, 24), "b": floats(24)}, "y, present")


def test_quantized_attention():
    body = "y = com.microsoft.QAttention<num_heads = 2>(x, w, b, x_scale, w_scale, mask, x_zero, w_zero)"
    inputs = {"x": integers(2, 5, 8, high=256, dtype=np.uint8), "mask": MASKS["keys"]}
    constants = {"w": integers(8, 24, low=-63, high=64, dtype=np.int8), "b": floats(24), "w_zero": np.int8(0)}
    check(body, inputs, constants | {"x_scale": np.float32(0.01), "w_scale": np.float32(0.02), "x_zero": np.uint8(99)})


def test_multi_head_attention_across_two_sequences():
    body = "y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, b, mask, bias)"
    inputs = {"q": floats(2, 3, 8), "k": floats(2, 5, 8), "v": floats(2, 5, 4), "mask": MASKS["keys"]}
    check(body, inputs | {"bias": floats(1, 2, 3, 5)}, {"b": floats(20)})


def test_embeddings_with_their_normalisation():
    body = "y, lengths = com.microsoft.EmbedLayerNormalization(ids, types, words, places, segments, gain, bias, mask)"
    inputs = {"ids": integers(2, 5, dtype=np.int32), "types": integers(2, 5, high=2, dtype=np.int32)}
    tables = {"words": floats(5, 8), "places": floats(9, 8), "segments": floats(2, 8)}
    mask = np.int32([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0]])
    check(body, inputs | {"mask": mask}, tables | {"gain": floats(8), "bias": floats(8)}, "y, lengths")


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.BiasGelu(x, a)",
        "y = com.microsoft.FastGelu(x, a)",
        "y = com.microsoft.QuickGelu<alpha = 1.5>(x)",
        "y = com.microsoft.SkipLayerNormalization(x, skip, a, b, b)",
        'z, "", "", y = com.microsoft.SkipLayerNormalization(x, skip, a, b, b)',
        "y = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, a, b)",
        "y = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(x, skip)",
        "y = com.microsoft.FusedMatMul<transA = 1>(x, skip)",
        "y = com.microsoft.RotaryEmbedding<num_heads = 2>(x, places, cos, sin)",
        "y = com.microsoft.RotaryEmbedding<num_heads = 2, interleaved = 1>(x, start, cos, sin)",
    ],
)
def test_fused_layers_of_transformers(body):
    constants = {"a": floats(8), "b": floats(8), "cos": floats(9, 2), "sin": floats(9, 2), "start": np.array([3])}
    check(body, {"x": floats(2, 5, 8), "skip": floats(2, 5, 8), "places": integers(2, 5, high=9)}, constants)


@pytest.mark.parametrize(
    "activation",
    ['"Relu"', '"Tanh"', '"Clip", activation_params = [-0.5, 1.0]', '"HardSigmoid", activation_params = [0.3, 0.4]'],
)
def test_fused_convolution_adds_before_it_activates(activation):
    body = f"y = com.microsoft.FusedConv<activation = {activation}>(x, w, b, other)"
    check(body, {"x": floats(1, 2, 5, 5), "other": floats(1, 3, 3, 3)}, {"w": floats(3, 2, 3, 3), "b": floats(3)})
