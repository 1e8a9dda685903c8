// Integers that are a multiple of another plus a constant, as a loop's counters and the indices made from them are.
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

/// One element of a value, followed back through reshapes, concats, conversions, sums and products. At worst the value
/// is its own base. The factors are small enough to be exact even in float32, if the base is the index of a trip.
Affine AffineOf(const Value* value, int64_t element = 0);

/// The least `index` for which the bool `condition` is false, or INT64_MAX if there is none. Absent unless the
/// condition is made of comparisons of affine functions of the index, joined by "and".
std::optional<int64_t> FirstFalse(const Value* condition, const Value* index);

}  // namespace kiln
