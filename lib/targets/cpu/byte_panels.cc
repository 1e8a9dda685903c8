#include "targets/cpu/byte_panels.h"

namespace kiln::cpu {

bool AreByteFilters(const TensorType& weights) {
  return weights.quantization && SizeOf(weights.dtype) == 1 &&
         (!weights.quantization->per_axis() || weights.quantization->axis == 0);
}

std::vector<ByteFilter> PackByteFilters(const Tensor& weights, const std::function<int64_t(int64_t row)>& column_of,
                                        std::span<int8_t> panels) {
  const Quantization encoding = weights.type().quantization.value_or(Quantization{});
  const int offset = weights.dtype() == DType::kUInt8 ? INT8_MIN : 0;
  const int64_t depth = weights.shape()[1], padded_depth = RoundUp(depth, 4);
  const uint8_t* stored = weights.bytes().data();
  std::vector<ByteFilter> filters;
  for (int64_t row = 0; row < weights.shape()[0]; ++row) {
    const int64_t column = column_of(row);
    const int32_t zero = encoding.zero_points[row % encoding.zero_points.size()] + offset;
    int32_t sum = 0;
    for (int64_t step = 0; step < padded_depth; ++step) {
      const auto weight = static_cast<int8_t>(step < depth ? *stored++ + offset : zero);
      panels[BytePanelOffset(column, step, padded_depth)] = weight;
      sum += weight - zero;
    }
    filters.push_back({encoding.scales[row % encoding.scales.size()], zero, sum});
  }
  return filters;
}

}  // namespace kiln::cpu
