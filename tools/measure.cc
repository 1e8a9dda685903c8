// kiln eval and bench.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "commands.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/data/npy.h"

namespace kiln::cli {
namespace {

bool IsSimulated(const NetInfo& info) {
  const StatusOr<const Target*> target = FindTarget(info.target);
  return target.ok() && !(*target)->native;
}

StatusOr<std::vector<int64_t>> ReadLabels(const Arguments& arguments, const Dataset& dataset) {
  if (!arguments.labels.empty()) {
    KILN_ASSIGN_OR_RETURN(const Tensor array, ReadNpy(arguments.labels));
    const Tensor labels = CastTo(array, DType::kInt64);
    if (labels.values<int64_t>().size() != dataset.size()) {
      return Invalid("%s has shape %s, but must hold one class for each of %d samples", Printable(arguments.labels),
                     ToString(labels.shape()), dataset.size());
    }
    return std::vector<int64_t>(labels.values<int64_t>().begin(), labels.values<int64_t>().end());
  }
  std::vector<int64_t> labels;
  for (size_t i = 0; i < dataset.size(); ++i) {
    const std::optional<int64_t> label = dataset.label(i);
    if (!label)
      return Invalid("%s: put each sample in a folder named by its class number, or give --labels",
                     Printable(arguments.data));
    labels.push_back(*label);
  }
  return labels;
}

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

Status EvalCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  const NetInfo& info = program.info();
  if (info.inputs.size() != 1 || info.outputs.size() != 1) {
    return Unsupported("%s: eval needs a classifier, with one input and one output", Printable(arguments.file));
  }
  KILN_ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Open(arguments.data, info.inputs[0]));
  if (dataset.skipped() > 0) absl::FPrintF(stderr, "note: skipped %d files that are not samples\n", dataset.skipped());
  KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> labels, ReadLabels(arguments, dataset));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());

  double first = 0;
  double among_five = 0;
  for (size_t i = 0; i < dataset.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const Tensor input, dataset.Get(i));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                          WithContext(session.Run({&input, 1}), Printable(arguments.file)));
    const std::vector<int64_t> top = TopIndices(AsFloats(outputs[0]).values<float>(), 5);
    const auto hit = std::ranges::find(top, labels[i], [&](int64_t index) { return index - arguments.label_offset; });
    among_five += hit != top.end() ? 1 : 0;
    first += hit != top.end() && hit == top.begin() ? 1 : 0;
  }
  const auto count = static_cast<double>(dataset.size());
  if (arguments.json) {
    absl::PrintF("{\"samples\":%d,\"top1\":%g,\"top5\":%g,\"simulated\":%s}\n", dataset.size(), first / count,
                 among_five / count, IsSimulated(info) ? "true" : "false");
  } else {
    absl::PrintF("top-1 %.1f%%, top-5 %.1f%% on %d samples%s\n", 100 * first / count, 100 * among_five / count,
                 dataset.size(), IsSimulated(info) ? " (simulated)" : "");
  }
  return OkStatus();
}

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
