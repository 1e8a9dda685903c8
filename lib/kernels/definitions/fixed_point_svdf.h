// TFLite's integer SVDF. Each filter projects the input to one number, and the state holds its latest `memory` of
// those. A unit is the sum of `rank` filters' weighted memories.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/fixed_point_matrix.h"

namespace kiln::kernels {

struct FixedPointSvdf {
  static constexpr const char* kName = "fixed_point_svdf";
  FixedPointMatrix features;
  int32_t batch, memory, rank;
  Element element;  // Of the state.
  StoredRange state_range;
  Multiplier multiplier;
  StoredRange range;
  KILN_FIELDS(features, batch, memory, rank, element, state_range, multiplier, range)

  template <class List>
  void Operands(List& list) const {
    list.Table("input", kByteSize, batch, features.depth);
    list.Table("feature_weights", kInt32Size, features.ConstantBytes() / kInt32Size);
    list.Table("time_weights", 2, features.rows, memory);
    list.Table("biases", kInt32Size, features.rows / rank);
    list.Table("state", SizeOf(element), batch, features.rows, memory);
    list.Output("output", kByteSize, batch, features.rows / rank);
    list.Output("next_state", SizeOf(element), batch, features.rows, memory);
    list.Scratch(features.ScratchBytes());
  }
  bool IsSound() const {
    return features.IsSound() && AtLeast(1, batch, memory, rank) && features.rows % rank == 0 &&
           (element == Element::kUInt8 || element == Element::kInt16) && state_range.IsSound() &&
           multiplier.IsSound() && range.IsOfBytes();
  }
  static bool IsIntegerOnly() { return true; }

  [[gnu::always_inline]] void Run(const uint8_t* input, const void* feature_weights, const int16_t* time_weights,
                                  const int32_t* biases, const void* state, uint8_t* output, void* next_state,
                                  uint8_t* scratch) const {
    ptrdiff_t at = 0;
    for (ptrdiff_t row = 0; row < batch; ++row) {
      const int32_t* newest = features.Times(input + row * features.depth, feature_weights, scratch);
      const int16_t* weight = time_weights;
      for (int unit = 0; unit < features.rows / rank; ++unit) {
        auto sum = static_cast<uint32_t>(biases[unit]);
        for (int filter = 0; filter < rank; ++filter) {
          for (int age = memory - 1; age >= 0; --age, ++at) {
            const int32_t value = age > 0 ? ReadInteger(state, element, at + 1) : state_range.Store(*newest++);
            WriteInteger(next_state, element, at, value);
            sum += static_cast<uint32_t>(value - state_range.zero) * static_cast<uint32_t>(int32_t{*weight++});
          }
        }
        *output++ = static_cast<uint8_t>(range.Store(Rescale(static_cast<int32_t>(sum), multiplier)));
      }
    }
  }
};

}  // namespace kiln::kernels
