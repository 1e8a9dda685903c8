// The KPU's passes. Those before quantisation rewrite nodes into generic ops that suit it, which is exact in float and
// which the quantiser understands. Those after it make layers, which round only where the quantised graph does.
#pragma once

#include <vector>

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// Adds the passes that come before quantisation.
void AddKpuPasses(const TargetSettings& settings, PassManager& passes);

/// Canonicalises the forms that hide feature maps from the KPU: dense layers, channel shuffles and strided slices.
std::vector<Pattern> MapPatterns();
/// Moves ops to where they are free, or work on fewer channels.
std::vector<Pattern> ReorderingPatterns();
/// Lowers normalisation, means and scales to convolutions, and splits those with too many input channels.
std::vector<Pattern> ConvolutionPatterns();

/// Fails if the network cannot fit, however it is split.
Pass CheckCapacity(const TargetSettings& settings);

/// Moves the requantisations that adjoin KPU nodes to the KPU.
Pass TakeConversions();

/// The KPU's compile_region.
Status LowerToKpu(Graph& graph, const Region& region, const TargetSettings& settings);

/// A gather within each filter: element i of a new filter, flattened, is element columns[i] of the old one.
Tensor SelectColumns(const Tensor& weights, std::span<const int64_t> columns, Shape shape);

}  // namespace kiln::k210::lowering
