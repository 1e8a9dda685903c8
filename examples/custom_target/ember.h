// Ember is an imaginary accelerator. It has 256 KiB of memory of its own, multiplies a vector by a matrix, with a
// tanh after that if it is asked, and takes the largest value of each channel of a map. This is what its compiler and
// its driver agree on.
#pragma once

#include <cstdint>
#include <string_view>

namespace ember {

inline constexpr std::string_view kTarget = "ember";
inline constexpr std::string_view kDevice = "ember";
inline constexpr std::string_view kMemory = "sram";
inline constexpr int64_t kMemoryBytes = 256 << 10;

/// Operands: a vector of `depth`, then weights [outputs, depth] and a bias for each output, which stay in flash.
struct DenseCommand {
  uint32_t depth, outputs;
  float min, max;
};

/// The operand is `rows` runs of `length` values.
struct PeakCommand {
  uint32_t rows, length;
};

}  // namespace ember
