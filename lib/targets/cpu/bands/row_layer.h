#pragma once

#include <optional>
#include <vector>

#include "kiln/ir/schedule.h"
#include "runtime/cpu/command.h"

namespace kiln::cpu {

/// A layer restated so that it can compute any of its rows alone. The fields that tie it into a chain are not set.
struct RowLayer : BandedKernels {
  /// The pixels of a row, or 0 for a kernel with no window.
  int width = 0;

  /// Of one call that computes this many rows.
  double Cycles(int count) const;
  int64_t ScratchBytes() const { return kernels.empty() ? 0 : kernels[0].ScratchBytes(); }
};

/// Absent if the layer's kernels cannot be cut into `height` rows. A kernel with a window uses its own height instead.
std::optional<RowLayer> AsRows(const ScheduledLayer& scheduled, int64_t height);

}  // namespace kiln::cpu
