// Affine analysis of integers, for a loop's induction variables and the indices that are computed from them.
#pragma once

#include <optional>

#include "kiln/ir/graph.h"

namespace kiln {

/// scale * base[element] + offset. A constant has no base.
struct Affine {
  const Value* base = nullptr;
  int64_t element = 0, scale = 0, offset = 0;

  bool operator==(const Affine&) const = default;
};

/// One element of a value, traced back through reshapes, slices, concats, conversions, sums and products. At worst the
/// value is its own base. If the base is a loop's index, scale and offset are small enough to be exact in float32.
Affine AffineOf(const Value* value, int64_t element = 0);

/// Trip count analysis: the least `index` for which the bool `condition` is false, or INT64_MAX if there is none.
/// Absent unless the condition is a conjunction of comparisons between affine functions of the index.
std::optional<int64_t> FirstFalse(const Value* condition, const Value* index);

}  // namespace kiln
