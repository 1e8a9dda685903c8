#include "runtime/k210/timing.h"

namespace kiln::k210 {
namespace {

constexpr double kCyclesPerMicrosecond = 400;
constexpr double kStartCycles = 4900;
constexpr double kWeightBytesPerCycle = 5;

}  // namespace

double KpuMicroseconds(const KpuConfig& config) {
  const MapShape& input = config.input;
  const int64_t groups = CeilDiv(input.channels, input.channels_per_line());
  // Reading or writing a line takes a cycle. Each pass down a channel takes three more, to fill the 3x3 window.
  const int64_t read = groups * input.lines_per_row() * (input.height + 3);
  const int64_t lines = config.depthwise ? read + groups * input.lines_per_channel()
                                         : config.output_channels * (read + input.lines_per_channel());
  const int64_t weight_bytes = config.output_channels * config.filter_size() * config.weight_bytes;
  return (static_cast<double>(lines) + static_cast<double>(weight_bytes) / kWeightBytesPerCycle + kStartCycles) /
         kCyclesPerMicrosecond;
}

double CpuMicroseconds(CpuWork work, int64_t count) {
  constexpr int64_t kNanoseconds[] = {15, 86, 66, 66, 15, 45, 45, 191, 30};  // In the order of CpuWork.
  return static_cast<double>(kNanoseconds[static_cast<size_t>(work)] * count) / 1000;
}

}  // namespace kiln::k210
