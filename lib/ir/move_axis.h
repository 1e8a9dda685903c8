#pragma once

#include <numeric>

#include "kiln/base/tensor.h"

namespace kiln {

/// The transpose that moves axis `from` to position `to` and keeps the others in order, as NumPy's moveaxis does.
inline Permutation MoveAxis(int64_t rank, int64_t from, int64_t to) {
  Permutation order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

}  // namespace kiln
