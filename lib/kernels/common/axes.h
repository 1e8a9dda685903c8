#pragma once

#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

/// A tensor seen as three axes, of which a kernel works along the middle one.
struct Axes {
  int32_t outer, size, inner;
  KILN_FIELDS(outer, size, inner)

  bool IsSound() const { return AtLeast(1, outer, size, inner); }
  double Count() const { return 1.0 * outer * size * inner; }
  /// The element count if the middle axis had `new_size`.
  double CountWith(int32_t new_size) const { return 1.0 * outer * new_size * inner; }
};

}  // namespace kiln::kernels
