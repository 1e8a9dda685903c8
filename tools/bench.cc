// kiln bench.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "commands.h"
#include "kiln/base/text.h"

namespace kiln::cli {
namespace {

// Zeros could flatter a kernel, and arbitrary bits could be subnormal floats, which are slow.
Tensor RandomInput(const TensorType& type) {
  std::minstd_rand random;
  std::uniform_real_distribution<float> value(0, type.dtype == DType::kUInt8 ? 256 : 1);
  Tensor tensor(TensorType{DType::kFloat32, type.shape});
  std::ranges::generate(tensor.mutable_values<float>(), [&] { return value(random); });
  return CastTo(tensor, type.dtype);
}

// The sorted times of at least `runs` runs that take at least `duration` together.
StatusOr<std::vector<double>> TimeRuns(const Program& program, size_t runs, std::chrono::milliseconds duration) {
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  std::vector<Tensor> tensors;
  std::vector<ByteView> inputs;
  std::vector<std::span<uint8_t>> outputs;
  for (const TensorInfo& input : program.info().inputs)
    inputs.push_back(tensors.emplace_back(RandomInput(input.type)).bytes());
  for (const TensorInfo& output : program.info().outputs)
    outputs.push_back(tensors.emplace_back(output.type).mutable_bytes());
  KILN_RETURN_IF_ERROR(session.Run(inputs, outputs));  // The first run also pays for faulting memory in.

  using Clock = std::chrono::steady_clock;
  std::vector<double> microseconds;
  for (const Clock::time_point end = Clock::now() + duration; microseconds.size() < runs || Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    KILN_RETURN_IF_ERROR(session.Run(inputs, outputs));
    microseconds.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(microseconds);
  return microseconds;
}

}  // namespace

Status BenchCommand(const Arguments& arguments) {
  if (arguments.threads != 1) return BadUsage("an inference runs on one thread, so --threads must be 1");
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  KILN_ASSIGN_OR_RETURN(const std::vector<double> times,
                        WithContext(TimeRuns(program, 5, std::chrono::milliseconds(500)), Printable(arguments.file)));
  const double median = times[times.size() / 2];
  const bool simulated = IsSimulated(program.info());
  if (arguments.json) {
    absl::PrintF("{\"median_us\":%.3f,\"min_us\":%.3f,\"runs\":%d,\"simulated\":%s}\n", median, times.front(),
                 times.size(), simulated ? "true" : "false");
  } else {
    absl::PrintF("median %.1f us, fastest %.1f us over %d runs%s\n", median, times.front(), times.size(),
                 simulated ? " (the simulator's time on this computer, not a board's)" : "");
  }
  return OkStatus();
}

}  // namespace kiln::cli
