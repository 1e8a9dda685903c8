#include <algorithm>
#include <chrono>

#include "driver/calibration.h"
#include "kiln/data/dataset.h"
#include "kiln/driver/report.h"

namespace kiln {
namespace {

constexpr std::chrono::milliseconds kDuration{200};
constexpr size_t kLeastRuns = 3, kMostRuns = 500;

StatusOr<std::vector<double>> Time(const Artifact& artifact) {
  KILN_ASSIGN_OR_RETURN(const Program program, ProgramOf(artifact));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  const NetInfo& info = program.info();
  std::vector<Tensor> tensors;
  std::vector<ByteView> inputs;
  std::vector<std::span<uint8_t>> outputs;
  for (const TensorInfo& input : info.inputs) inputs.push_back(tensors.emplace_back(DummyInput(input)).bytes());
  for (const TensorInfo& output : info.outputs) outputs.push_back(tensors.emplace_back(output.type).mutable_bytes());

  std::vector<std::vector<std::chrono::nanoseconds>> runs;
  const auto end = std::chrono::steady_clock::now() + kDuration;
  while (runs.size() < kLeastRuns || (runs.size() < kMostRuns && std::chrono::steady_clock::now() < end)) {
    KILN_RETURN_IF_ERROR(session.Profile(inputs, outputs, runs.emplace_back(info.steps.size())));
  }
  std::vector<double> medians;
  for (size_t step = 0; step < info.steps.size(); ++step) {
    const auto middle = runs.begin() + std::ssize(runs) / 2;
    std::ranges::nth_element(runs, middle, {}, [&](const auto& run) { return run[step]; });
    medians.push_back(std::chrono::duration<double, std::micro>((*middle)[step]).count());
  }
  return medians;
}

}  // namespace

std::vector<double> TimeSteps(const Artifact& artifact) {
  const StatusOr<const Target*> target = FindTarget(artifact.info.target);
  if (!artifact.plan || !target.ok() || !(*target)->runs_on_host) return {};
  return Guarded([&] { return Time(artifact); }).value_or(std::vector<double>());
}

}  // namespace kiln
