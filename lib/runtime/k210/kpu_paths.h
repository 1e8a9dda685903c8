// The micro-kernel and the epilogue of a simulated KPU layer, for each instruction set. Every path gives the same
// bytes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/k210/kpu.h"

namespace kiln::k210 {

/// The micro-kernel accumulates four filters at a time, over a strip of pixels that stays in the cache. A count of
/// pixels is always a multiple of kTilePixels, the width of its narrowest register tile.
inline constexpr int64_t kBlockFilters = 4;
inline constexpr int64_t kTilePixels = 16;
inline constexpr int64_t kStripPixels = 256;

/// Two 16-bit numbers, for an even channel and the next, since vector units multiply and add such pairs.
using Pair = std::array<int16_t, 2>;

/// One position of the kernel on one pair of input channels.
struct Tap {
  int32_t offset;
  std::array<Pair, kBlockFilters> weights;
};

/// The micro-kernel's 32-bit accumulators are exact only for small weights. So the hardware's wider accumulator is
/// split as constant + Σ (sums[t] * multiplier >> shift), over up to three terms. The first has a multiplier of 1.
struct Term {
  int64_t multiplier = 1, shift = 0;
};
using StripSums = std::array<std::array<int32_t, kStripPixels>, kBlockFilters>;

/// The activation table for vector units, in doubles, which are exact here since no product has over 53 bits.
struct Curve {
  explicit Curve(const ActivationTable& table);

  /// Segment k > 0 applies above thresholds[k], which ascend. Those past `size` are infinite.
  std::array<double, 16> thresholds, starts{}, slopes{}, biases{};
  size_t size = 0;
  /// Whether a product can be negative, where the vendor's model rounds the wrong way.
  bool falls = false;
  /// Whether it is segment 1 clamped between the biases of segments 0 and 2, as most tables are.
  bool is_ramp = false;
};

/// What requantises one filter's accumulators to bytes: its batch norm and the activation table.
struct Epilogue {
  std::span<const Term> terms;
  /// One for each term, of which this filter has the row `filter`.
  const StripSums* sums;
  size_t filter;
  int64_t constant;
  BatchNormEntry norm;
  const ActivationTable& table;
  const Curve& curve;
};

struct KpuPath {
  std::string_view name;
  /// sums[f][p] = Σ over taps of input[offset + p] · weights[f]
  void (*sum)(std::span<const Tap> taps, const Pair* input, int64_t pixels, StripSums& sums);
  /// Applies the epilogue. Only the portable one is exact when a value passes 36 bits.
  void (*finish)(const Epilogue& epilogue, int64_t pixels, uint8_t* result);
};

extern const KpuPath kPortableKpu;
#ifdef __x86_64__
extern const KpuPath kAvx2Kpu, kAvx512Kpu;
#endif

/// The paths that this processor runs, fastest first.
std::vector<const KpuPath*> UsableKpuPaths();

}  // namespace kiln::k210
