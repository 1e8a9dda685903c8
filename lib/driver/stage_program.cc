// Makes a stage file a Program, which the reference evaluator runs.
#include <algorithm>

#include "driver/stage_file.h"
#include "kiln/ir/evaluate.h"
#include "kiln/runtime/executor.h"

namespace kiln {
namespace {

class Evaluation final : public Session::Backend {
 public:
  explicit Evaluation(Graph graph) : graph_(std::move(graph)) {
    for (const Graph::State& state : graph_.states()) state_.emplace_back(state.initial.type());
  }

  std::vector<std::span<uint8_t>> State() override {
    std::vector<std::span<uint8_t>> memory;
    for (Tensor& tensor : state_) memory.push_back(tensor.mutable_bytes());
    return memory;
  }

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    return Observe(inputs, outputs, nullptr);
  }

  Status Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                 std::span<std::chrono::nanoseconds> step_times) override {
    auto start = std::chrono::steady_clock::now();
    return Observe(inputs, outputs, [&, step = size_t{0}](const Node& node, Tensors) mutable {
      const auto now = std::chrono::steady_clock::now();
      if (NeedsDevice(node)) step_times[step++] = now - std::exchange(start, now);
    });
  }

  Status Trace(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
               const StepObserver& observer) override {
    return Observe(inputs, outputs, [&](const Node& node, Tensors results) {
      if (!NeedsDevice(node)) return;
      const StepInfo step = DescribeStep(node);
      for (const Tensor& result : results) observer(step.name, step.op, result);
    });
  }

 private:
  Status Observe(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                 const NodeObserver& observer) {
    std::vector<Tensor> tensors(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(tensors[i], Tensor::FromBytes(graph_.inputs()[i]->result()->type(), inputs[i]));
    }
    for (const Tensor& state : state_) {  // A copy, since a result may share an input's values.
      KILN_ASSIGN_OR_RETURN(tensors.emplace_back(), Tensor::FromBytes(state.type(), state.bytes()));
    }
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, Evaluate(graph_, tensors, observer));
    for (size_t i = 0; i < outputs.size(); ++i) std::ranges::copy(results[i].bytes(), outputs[i].begin());
    for (size_t i = 0; i < state_.size(); ++i)
      std::ranges::copy(results[outputs.size() + i].bytes(), state_[i].mutable_bytes().begin());
    return OkStatus();
  }

  Graph graph_;
  std::vector<Tensor> state_;
};

struct LoadedStage final : Program::Backend {
  const NetInfo& info() const override { return description; }
  StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const override {
    return std::make_unique<Evaluation>(graph.Clone());
  }

  Graph graph;
  NetInfo description;
};

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions&) {
  KILN_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadStageFile(file));
  auto loaded = std::make_unique<LoadedStage>();
  KILN_ASSIGN_OR_RETURN(loaded->description, DescribeCheckpoint(checkpoint));
  loaded->graph = std::move(checkpoint.graph);
  return loaded;
}

KILN_REGISTER(ProgramLoader{IsStageFile, Load});

}  // namespace
}  // namespace kiln
