// Winograd's filter transform. It makes filters up to four times as large, so it is applied when a file is loaded.
#pragma once

#include <array>
#include <functional>

#include "runtime/cpu/command.h"

namespace kiln::cpu {

/// Which of a convolution's inputs holds its filters.
inline constexpr size_t kFiltersInput = 1;

/// Calls visit(kernel, input) for each kernel of a sound command that has plain filters. `input` is the number of the
/// step's input that holds them, or -1 if an earlier layer of its bands makes them.
void ForEachWithPlainFilters(KernelCommand& command, const Step& step,
                             const std::function<void(kernels::Kernel& kernel, int input)>& visit);

/// The constants that the kernel of `params` reads, from those with plain filters.
Bytes TransformFilters(const kernels::ConvParams& params, const uint8_t* constants);

/// A cache key: equal for two kernels whose transformed filters are the same.
using FilterKey = std::array<int64_t, 5>;
FilterKey KeyOf(const kernels::ConvParams& params, int64_t address_of_constants);

}  // namespace kiln::cpu
