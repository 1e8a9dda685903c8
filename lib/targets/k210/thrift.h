// How much time a smaller file is worth. The file shares main RAM with the application.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::k210 {

struct Thrift {
  double microseconds_per_byte;
  /// Whether to count on kmodel v3, whose layers can share tables.
  bool expects_v3 = false;
  /// Whether an op that the KPU can run may go to the CPU, which takes kmodel v4.
  bool leaves_kpu = false;
};

/// Working memory serves many steps, so each is charged this part of what it needs.
inline constexpr int64_t kSharersOfWorkingMemory = 16;

/// From the fastest to the smallest.
inline constexpr std::array kThriftLevels = {Thrift{0.004},
                                             Thrift{0.004, true},
                                             Thrift{0.1},
                                             Thrift{0.1, true},
                                             Thrift{0.02, false, true},
                                             Thrift{0.06, false, true},
                                             Thrift{0.2, false, true},
                                             Thrift{1, false, true},
                                             Thrift{20, false, true}};

}  // namespace kiln::k210
