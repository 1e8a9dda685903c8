// Matchers.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

inline bool IsOnKpu(const Node& node) { return node.device == kKpu.name; }

/// The operands that are not constants.
std::vector<const Value*> VariableOperands(const Node& node);

/// 1xCxHxW real numbers.
bool IsMap(const Value* value);

/// Whether only cheap ops lie between a convolution, or the pixels, and this value.
bool FollowsConvolution(const Value* value);

/// Whether the node applies one function to each element of operand 0, of a kind that the activation table fits well.
bool IsActivation(Node& node);

/// Whether the node multiplies each channel of operand 0 by one of a few positive constants, or adds one of a few.
/// Channels with the same constants share an activation table.
bool IsChannelRescale(Node& node);
/// Whether such a node can extend the layer that ends in this activation.
bool CanRescaleAfter(const Node& activation);

bool IsDepthwise(NodeRef<Conv2D> conv);
/// Whether the convolution is a dense layer: 1x1, on a map of one pixel.
bool ReadsVector(NodeRef<Conv2D> conv);

/// How many times the node repeats each row or each column of a map, if that is 2, 4 or 8. Otherwise 1.
int64_t RepetitionAt(const Node& node);

/// The real values of a constant that varies only along the channels of `map`: one for each channel.
std::optional<std::vector<float>> PerChannel(const Value* constant, const Value* map);

/// The whole-number weights of the pixel before, the pixel itself and the one after, if the resample is such a filter
/// that repeats the first and last pixels.
std::optional<std::array<int64_t, 3>> AsSmoothing(NodeRef<Resample> resample);

/// Each filter that, after repeating every pixel, gives a usual kind of linear upsampling.
inline constexpr std::array<int64_t, 3> kSmoothings[] = {{1, 2, 1}, {0, 1, 1}, {1, 1, 1}};

/// Repeats each of `size` pixels `factor` times, and then applies the filter.
Resample Upsampling(int64_t axis, int64_t size, int64_t factor, const std::array<int64_t, 3>& filter);
bool HaveSameEffect(const Resample& a, const Resample& b);

}  // namespace kiln::k210::lowering
