#include "kiln/driver/caller_steps.h"

#include <algorithm>
#include <array>

#include "driver/tail.h"
#include "kiln/driver/compile.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

// Preprocessing, the file, and postprocessing.
template <class T>
struct Chained {
  T front, network, back;
};

class ChainSession final : public Session::Backend {
 public:
  ChainSession(const Chained<Program>& programs, Chained<Session> sessions)
      : sessions_(std::move(sessions)),
        front_inputs_(programs.front.info().inputs.size()),
        state_(programs.network.info().state_bytes()),
        network_(programs.network.info()) {
    for (const TensorInfo& input : network_.inputs)
      pixel_bytes_.push_back(pixels_.emplace_back(input.type).mutable_bytes());
  }

  std::vector<std::span<uint8_t>> State() override {
    std::vector<std::span<uint8_t>> tensors;
    for (uint8_t* next = state_.data(); const StateInfo& tensor : network_.state)
      next += tensors.emplace_back(next, tensor.type.byte_size()).size();
    return tensors;
  }

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    return Trace(inputs, outputs, nullptr);
  }

  // The observer sees the steps of the file itself.
  Status Trace(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
               const StepObserver& observer) override {
    KILN_RETURN_IF_ERROR(sessions_.front.Run(inputs.first(front_inputs_), pixel_bytes_));
    KILN_RETURN_IF_ERROR(sessions_.network.RestoreState(state_));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> heads, sessions_.network.Run(pixels_, observer));
    std::vector<ByteView> back_inputs(heads.size());
    std::ranges::transform(heads, back_inputs.begin(), &Tensor::bytes);
    std::ranges::copy(inputs.subspan(front_inputs_), std::back_inserter(back_inputs));
    KILN_RETURN_IF_ERROR(sessions_.back.Run(back_inputs, outputs));
    return sessions_.network.SaveState(state_);
  }

 private:
  Chained<Session> sessions_;
  size_t front_inputs_;
  std::vector<Tensor> pixels_;  // The network's inputs.
  std::vector<std::span<uint8_t>> pixel_bytes_;
  Bytes state_;
  const NetInfo& network_;
};

class Chain final : public Program::Backend {
 public:
  Chain(Chained<Program> programs, NetInfo info) : programs_(std::move(programs)), info_(std::move(info)) {}
  const NetInfo& info() const override { return info_; }
  StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const override {
    KILN_ASSIGN_OR_RETURN(Session front, programs_.front.CreateSession());
    KILN_ASSIGN_OR_RETURN(Session network, programs_.network.CreateSession());
    KILN_ASSIGN_OR_RETURN(Session back, programs_.back.CreateSession());
    return std::make_unique<ChainSession>(programs_,
                                          Chained<Session>{std::move(front), std::move(network), std::move(back)});
  }

 private:
  Chained<Program> programs_;
  NetInfo info_;
};

NetInfo DescribeChain(NetInfo info, PipelineInfo described, const pipeline::Settings& settings,
                      const pipeline::Ends& ends) {
  std::vector<TensorInfo> front = InputInfo(ends.front);
  for (size_t i = 0; i < info.inputs.size(); ++i) {
    front[i].fit = info.inputs[i].fit;
    front[i].normalization = info.inputs[i].normalization;
  }
  pipeline::DescribeInputs(ends.front, settings, front);
  std::vector<TensorInfo> back = InputInfo(ends.back);
  pipeline::DescribeInputs(ends.back, settings, back);

  info.inputs = std::move(front);
  info.inputs.insert(info.inputs.end(), back.begin() + std::ssize(info.outputs), back.end());
  info.outputs = OutputInfo(ends.back);
  for (PipelineInfo::Step& step : described.steps) {
    if (step.where == PipelineInfo::Site::kCaller) step.where = PipelineInfo::Site::kNetwork;
  }
  described.StoreIn(info);
  return info;
}

StatusOr<Program> CompileEnd(Graph graph) {
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, Compile(std::move(graph)));
  return Program::Load(artifact.bytes);
}

constexpr std::string_view kSubject = "the steps that the file leaves to its caller";

enum class Steps : bool { kTail, kAll };

StatusOr<Program> Surrounded(const Program& program, Steps steps) {
  const NetInfo& network = program.info();
  KILN_ASSIGN_OR_RETURN(PipelineInfo described, PipelineInfo::Of(network));
  if (steps == Steps::kAll ? !described.leaves_steps_to_caller() : described.tail.empty()) return program;
  KILN_ASSIGN_OR_RETURN(const pipeline::Settings settings,
                        steps == Steps::kAll ? pipeline::SettingsOf(network) : pipeline::Settings());
  KILN_ASSIGN_OR_RETURN(pipeline::Ends ends, pipeline::Ends::For(settings, network.inputs, network.outputs));
  if (!settings.detects() && !described.tail.empty()) {
    KILN_ASSIGN_OR_RETURN(ends.back, ReadTail(described.tail, network.outputs));
  }
  described.tail.clear();
  described.head_options.clear();
  if (steps == Steps::kTail) described.steps.clear();
  NetInfo info = DescribeChain(network, described, settings, ends);
  KILN_ASSIGN_OR_RETURN(Program front, CompileEnd(std::move(ends.front)));
  KILN_ASSIGN_OR_RETURN(Program back, CompileEnd(std::move(ends.back)));
  return Program(
      std::make_shared<Chain>(Chained<Program>{std::move(front), program, std::move(back)}, std::move(info)));
}

}  // namespace

StatusOr<Program> WithCallerSteps(const Program& program) {
  return Guarded([&] { return WithContext(Surrounded(program, Steps::kAll), kSubject); });
}

StatusOr<Program> WithTail(const Program& program) {
  return Guarded([&] { return WithContext(Surrounded(program, Steps::kTail), kSubject); });
}

}  // namespace kiln
