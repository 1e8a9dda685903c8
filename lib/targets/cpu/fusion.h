// The passes that turn a lowered graph into as few steps, and as few passes over memory, as they can.
#pragma once

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// Whether the node ends a chain that starts at a convolution or dense layer and has, in this order and each at most
/// once: a clamp, an activation function, a multiply by a constant for each channel, and an add of one.
bool ExtendsLayer(const Node& node);

/// Stores each int8 activation as the uint8 that means the same, so that the kernels need only one kind of byte.
Pass UseUnsignedBytes();

/// Stores a state quantised if all its readers quantise it alike, which saves converting it there and back.
Pass StoreStateAsItIsRead();

/// Fuses the chains that ExtendsLayer describes, and residual adds, into their layers' epilogues.
Pass FuseEpilogues(NodePredicate only);

/// Makes an op that mixes quantised and float tensors a float op between conversions.
Pass SeparatePrecisions(NodePredicate only);

/// Lets convolutions read slices and transposes without a copy, and write their parts of a concat in place.
Pass FuseMovement();

/// Makes each scaled dot-product attention one step, with no transposes around it.
Pass FuseAttention();

/// Fuses a layer norm over the last axis with its scale and shift.
Pass FuseLayerNorms();

/// Fuses a model's dynamic quantisation of a dense layer's input into an int8 layer.
Pass FuseDynamicRounding();
/// Quantises the input of a large hybrid layer (int8 weights, float input) dynamically, if the model allows that.
Pass RoundHybridLayers(NodePredicate only);

/// Has the quantiser give a transformer's dense layers dynamic per-token encodings, in place of static per-tensor ones.
Pass RoundTransformersByRow(NodePredicate will_quantize);

/// These two keep long accumulations from losing precision or overflowing. GuardReductions must run once the reduced
/// axes are in their final order.
Pass SplitDeepProducts();
Pass GuardReductions();

}  // namespace kiln::cpu
