// How much time a smaller file is worth. The file shares main RAM with the application.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::k210 {

struct SizeTradeoff {
  /// The price of a byte of file in the cost model.
  double microseconds_per_byte;
  /// Whether to count on kmodel v3, whose layers can share tables.
  bool expects_v3 = false;
  /// Whether an op that the KPU can run may go to the CPU to save file bytes. That needs kmodel v4.
  bool leaves_kpu = false;
};

/// Steps reuse each other's working memory, so the cost model divides a step's bytes by this.
inline constexpr int64_t kSharersOfWorkingMemory = 16;

/// From the fastest to the smallest.
inline constexpr std::array kSizeLevels = {SizeTradeoff{0.004},
                                           SizeTradeoff{0.004, true},
                                           SizeTradeoff{0.1},
                                           SizeTradeoff{0.1, true},
                                           SizeTradeoff{0.02, false, true},
                                           SizeTradeoff{0.06, false, true},
                                           SizeTradeoff{0.2, false, true},
                                           SizeTradeoff{1, false, true},
                                           SizeTradeoff{20, false, true}};

}  // namespace kiln::k210
