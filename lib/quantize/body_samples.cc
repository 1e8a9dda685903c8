#include "quantize/body_samples.h"

#include <random>

#include "ir/condition.h"
#include "kiln/base/plan.h"
#include "kiln/ir/ops/control.h"

namespace kiln {
namespace {

// Reservoir sampling: each sample that is offered has the same chance to be among those that are kept.
class Reservoir {
 public:
  void Offer(Tensors sample) {
    constexpr size_t kMostSamples = 1024, kMostBytes = size_t{256} << 20;
    size_t bytes = 1;
    for (const Tensor& tensor : sample) bytes += tensor.bytes().size();
    const size_t room = std::clamp<size_t>(kMostBytes / bytes, 1, kMostSamples);
    const size_t place = ++offered_ <= room ? kept.size() : random_() % offered_;
    if (offered_ <= room) kept.emplace_back();
    if (place < room) kept[place].assign(sample.begin(), sample.end());
  }

  SampleList kept;

 private:
  size_t offered_ = 0;
  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): the same draw every time.
};

Status OfferIterations(const Loop& loop, const GraphRunner& body, Tensors operands, Reservoir& reservoir) {
  std::vector<Tensor> inputs(1);
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  for (int64_t iteration = 0;
       loop.trips == Loop::kWhileTrue ? IsTrue(inputs[1]) && iteration < kMaxTrips : iteration < loop.trips;
       ++iteration) {
    inputs[0] = Tensor::Of<int64_t>({}, {iteration});
    reservoir.Offer(inputs);
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, body(inputs, false));
    std::copy_n(outputs.begin(), loop.carried, inputs.begin() + 1);
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::vector<SampleList>> SamplesOfBodies(const Graph& graph, const Node& node,
                                                  const Calibration& calibration) {
  Graph probed = graph.Clone();
  for (const Value* operand : node.inputs()) KILN_RETURN_IF_ERROR(probed.AddOutput("", probed.Twin(operand)));
  KILN_ASSIGN_OR_RETURN(const GraphRunner run, RunnerOf(probed, calibration));
  const auto* loop = node.op().as<Loop>();
  KILN_ASSIGN_OR_RETURN(const GraphRunner body, loop != nullptr ? RunnerOf(*loop->body, calibration) : GraphRunner());

  std::vector<Reservoir> reservoirs(BodiesOf(node.op()).size());
  const auto visit = [&](size_t, size_t, Tensors outputs) {
    const Tensors operands = outputs.last(node.inputs().size());
    if (loop != nullptr) return OfferIterations(*loop, body, operands, reservoirs[0]);
    (IsTrue(operands[0]) ? reservoirs.front() : reservoirs.back()).Offer(operands.subspan(1));
    return OkStatus();
  };
  KILN_RETURN_IF_ERROR(Stream(calibration, calibration.sample_count(), run, 1, visit));
  std::vector<SampleList> samples;
  for (Reservoir& reservoir : reservoirs) samples.push_back(std::move(reservoir.kept));
  return samples;
}

}  // namespace kiln
