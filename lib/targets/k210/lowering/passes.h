// The KPU's passes. Before quantisation they restate nodes in generic ops that suit it, which is exact in float and
// which the quantiser understands. After it they make layers, which round nowhere that the quantised graph does not.
#pragma once

#include <vector>

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// Those that come before quantisation.
void AddKpuPasses(const TargetSettings& settings, PassManager& passes);

/// Undoes the spellings that hide maps from the KPU: dense layers, channel shuffles and strided slices.
std::vector<Pattern> MapPatterns();
/// Moves ops to where they are free, or work on fewer channels.
std::vector<Pattern> ReorderingPatterns();
/// Makes convolutions of normalisation, means and scales, and splits those that are too deep.
std::vector<Pattern> ConvolutionPatterns();

/// Fails if the network cannot fit, however it is split.
Pass CheckCapacity(const TargetSettings& settings);

/// Gives the KPU the conversions between its layers.
Pass TakeConversions();

/// The KPU's compile_region.
Status LowerToKpu(Graph& graph, const Region& region, const TargetSettings& settings);

/// The weights for an operand whose element i, along all axes but the first, is the old one's columns[i].
Tensor SelectColumns(const Tensor& weights, std::span<const int64_t> columns, Shape shape);

}  // namespace kiln::k210::lowering
