// Packing of int8 weights into the panels of kernels/common/packing.h.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/common/narrow_weights.h"
#include "kiln/base/tensor.h"

namespace kiln::cpu {

/// Whether weights are int8 or uint8, with one encoding or one for each filter.
bool AreByteFilters(const TensorType& weights);

/// Where a column's weight for a step lies, in panels of `depth` steps, which is a multiple of four.
constexpr int64_t BytePanelOffset(int64_t column, int64_t step, int64_t depth) {
  using kernels::kPanelWidth;
  return (column / kPanelWidth * depth + step / 4 * 4) * kPanelWidth + column % kPanelWidth * 4 + step % 4;
}

/// What a kernel needs beside a packed filter: its encoding as int8, and the sum of its weights less their zero point.
struct ByteFilter {
  float scale;
  int32_t zero_point, sum;
};

/// Packs each row of a matrix of byte filters as the column that `column_of` gives for it. A uint8 is stored as the
/// int8 that is 128 lower, and the depth is padded with the zero point.
std::vector<ByteFilter> PackByteFilters(const Tensor& weights, const std::function<int64_t(int64_t row)>& column_of,
                                        std::span<int8_t> panels);

}  // namespace kiln::cpu
