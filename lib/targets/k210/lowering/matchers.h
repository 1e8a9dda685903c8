// Recognises the kinds of nodes and values that placement, the patterns and lowering all ask about.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

inline bool IsOnKpu(const Node& node) { return node.device == kKpu.name; }

/// The operands that are not constants.
std::vector<const Value*> VariableOperands(const Node& node);

/// Whether it is a feature map: 1xCxHxW, in float32 or with a per-tensor encoding.
bool IsMap(const Value* value);

/// Whether only cheap ops lie between a convolution, or the pixels, and this value. Before devices are chosen, that
/// predicts a value in KPU RAM.
bool FollowsConvolution(const Value* value);

/// Whether the node applies one function to each element of operand 0, of a kind that the activation table fits well.
bool IsActivation(Node& node);

/// Whether the node multiplies each channel of operand 0 by one of a few positive constants, or adds one of a few.
/// Channels with the same constants share an activation table.
bool IsChannelRescale(Node& node);
/// Whether such a rescale can be fused into the epilogue that ends in this activation.
bool CanRescaleAfter(const Node& activation);

bool IsDepthwise(NodeRef<Conv2D> conv);
/// Whether the convolution is a dense layer: 1x1, on a map of one pixel.
bool ReadsVector(NodeRef<Conv2D> conv);

/// The factor, if the node is a nearest upsampling of a map along one axis by 2, 4 or 8. Otherwise 1.
int64_t RepetitionAt(const Node& node);

/// The real values of a constant that varies only along the channels of `map`: one for each channel.
std::optional<std::vector<float>> PerChannel(const Value* constant, const Value* map);

/// The integer weights, if the resample is one of kSmoothings with edge-replicating padding.
std::optional<std::array<int64_t, 3>> AsSmoothing(NodeRef<Resample> resample);

/// The 3-tap filters that turn nearest upsampling into a usual kind of linear upsampling.
inline constexpr std::array<int64_t, 3> kSmoothings[] = {{1, 2, 1}, {0, 1, 1}, {1, 1, 1}};

/// Repeats each of `size` pixels `factor` times, and then applies the filter.
Resample Upsampling(int64_t axis, int64_t size, int64_t factor, const std::array<int64_t, 3>& filter);
/// Whether the two are the same linear function, however their taps are listed.
bool HaveSameEffect(const Resample& a, const Resample& b);

}  // namespace kiln::k210::lowering
