// Rough cycles on a desktop core. They decide how steps are shared among threads, and which are run in bands.
#pragma once

#include <cmath>

#include "kernels/packing.h"

namespace kiln::cpu {

/// For a kernel that does little to each element, and so runs at the speed of the second-level cache.
inline constexpr double kCyclesPerElement = 0.2;

/// Of one call. Reading the weights costs about as much as two more pixels, or two more tiles in each batch of them.
inline double Cycles(const kernels::ConvParams& p) {
  const int tile = RowGranule(p);
  const int64_t rows = kernels::PadTo(p.window.y.output, tile) / tile;
  const int64_t columns = kernels::PadTo(p.window.x.output, tile) / tile;
  const auto tiles = static_cast<double>(rows) * static_cast<double>(columns) * p.window.batch;
  const double batches = IsWinograd(p) ? std::ceil(tiles / p.winograd_tiles) : 1;
  const double per_panel = static_cast<double>(PanelSteps(p)) * (p.quantized != 0 ? 0.3 : 1) + 4.0 * tile * tile;
  return (tiles + 2 * batches) * static_cast<double>(TableColumns(p)) / kernels::kPanelWidth * per_panel;
}

inline double Cycles(const kernels::PoolParams& p) {
  const kernels::WindowParams& w = p.window;
  return kCyclesPerElement * w.batch * w.y.output * w.x.output * p.channels * w.y.size * w.x.size;
}

}  // namespace kiln::cpu
