// The passes that turn a lowered graph into as few steps, and as few trips through memory, as they can.
#pragma once

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// Whether the node ends a chain that starts at a convolution or dense layer and has, in this order and each at most
/// once: a clamp, an activation function, a multiply by a constant for each channel, and an add of one.
bool ExtendsLayer(const Node& node);

/// Stores each int8 activation as the uint8 that means the same, so that the kernels need only one kind of byte.
Pass UseUnsignedBytes();

/// Stores a state quantised if that is how all its readers take it, which saves converting it there and back.
Pass StoreStateAsItIsRead();

/// Moves those chains, and residual adds, into their layers.
Pass FuseEpilogues(NodePredicate only);

/// Splits whatever is part integers and part floats into float steps and conversions.
Pass SeparatePrecisions(NodePredicate only);

/// Lets convolutions read slices and transposes where they lie, and write their parts of a concat in place.
Pass FuseMovement();

/// Makes each scaled dot-product attention one step, with no transposes around it.
Pass FuseAttention();

/// Makes a layer norm of rows one step with its scale and shift.
Pass FuseLayerNorms();

/// Makes an integer layer of a dense one whose input a model rounds as it runs.
Pass FuseDynamicRounding();
/// The same for a large one that the model allows to.
Pass RoundHybridLayers(NodePredicate only);

/// Has the quantiser give a transformer's dense layers a scale for each row at run time, and not one for each tensor.
Pass RoundTransformersByRow(NodePredicate will_quantize);

/// These two keep long sums from drifting or wrapping. Reductions wait until their axes are in their final order.
Pass SplitDeepProducts();
Pass GuardReductions();

}  // namespace kiln::cpu
