#include "kiln/check/check.h"

#include <cmath>

#include "check/random.h"
#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/driver/caller_steps.h"
#include "kiln/ir/evaluate.h"
#include "kiln/runtime/program.h"

namespace kiln {
namespace {

// Both are fractions of the largest magnitude in any tensor of the reference's run.
constexpr double kFloatBound = 1e-4;      // For the largest difference.
constexpr double kQuantizedBound = 0.04;  // For the root mean square.

using Calls = std::vector<std::vector<Tensor>>;

// One random graph, with the inputs of some calls in a row and the reference's outputs for them.
class Trial {
 public:
  explicit Trial(uint64_t seed) : seed_(seed), graph_(RandomGraph(seed)) {
    check::Random random(seed);
    for (std::vector<Tensor>& sample : samples_) {
      for (const TensorInfo& input : InputInfo(graph_)) sample.push_back(random.Uniform(input.type.shape));
      // Branches turn on this value's sign, which rounding must not change.
      sample[0].mutable_values<float>()[0] = random.OneIn(2) ? 0.75F : -0.75F;
    }
    if (!graph_.states().empty() || AllNodes(graph_).size() > graph_.order().size()) calls_ = samples_.size();
  }

  Status RunReference() {
    const auto observe = [&](const Node& node, Tensors results) {
      if (!NeedsDevice(node) || results[0].dtype() != DType::kFloat32) return;
      for (const float value : results[0].values<float>()) largest_ = std::max<double>(largest_, std::abs(value));
    };
    KILN_ASSIGN_OR_RETURN(expected_, EvaluateCalls(graph_, observe));
    return OkStatus();
  }

  Status Check(CompileOptions options, bool quantized, CheckSummary& summary) const {
    options.jobs = 1;
    options.quantization.check = false;  // A repair would hide a target's fault, and leave its integer code untried.
    Status passes;
    Calls expected = expected_;
    CompileHooks hooks = Calibration(quantized);
    hooks.on_pass = [&](const Pass& pass, const Graph& graph, std::chrono::nanoseconds) {
      // From here on the graph lacks its tail, so it has other outputs. The file is checked with the tail.
      if (pass.name == "split-off-tail") expected = EvaluateCalls(graph).value_or(expected_);
      if (passes.ok())
        passes = WithContext(CheckGraph(graph, expected, quantized), "after the pass " + Quoted(pass.name));
    };
    const StatusOr<Artifact> artifact = Compile(graph_.Clone(), options, hooks);
    KILN_RETURN_IF_ERROR(passes);
    if (absl::IsUnimplemented(artifact.status()) || absl::IsResourceExhausted(artifact.status())) {
      ++summary.refused;
      return OkStatus();
    }
    KILN_RETURN_IF_ERROR(artifact.status());
    KILN_RETURN_IF_ERROR(WithContext(CheckFile(artifact->bytes, quantized), "in the compiled file"));
    KILN_RETURN_IF_ERROR(CheckOnward(options, quantized, artifact->bytes));
    KILN_RETURN_IF_ERROR(
        WithContext(CheckHalf(artifact->bytes, quantized), "in the first half of the file, which loads"));
    ++summary.agreed;
    for (const StepInfo& step : artifact->info.steps) ++summary.steps[step.device];
    return OkStatus();
  }

 private:
  CompileHooks Calibration(bool quantized) const {
    if (!quantized) return {};
    return {.sample_count = samples_.size(), .sample = [this](size_t index) { return samples_.at(index); }};
  }

  // A target may take its input in another layout, or quantised.
  StatusOr<std::vector<Tensor>> InputsFor(std::span<const TensorInfo> infos, size_t call) const {
    std::vector<Tensor> inputs = samples_[call];
    if (infos.size() != inputs.size()) return InternalError("there are %d inputs", infos.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (infos[i].type.element_count() != inputs[i].size())
        return InternalError("input %d is %s", i, ToString(infos[i].type));
      if (infos[i].layout == Layout::kNhwc) inputs[i] = Transposed(inputs[i], NchwToNhwc());
      if (infos[i].type.quantization) inputs[i] = Quantize(inputs[i], infos[i].type);
    }
    return inputs;
  }

  StatusOr<Calls> EvaluateCalls(const Graph& graph, const NodeObserver& observer = nullptr) const {
    Calls calls;
    std::vector<Tensor> state;
    while (calls.size() < calls_) {
      KILN_ASSIGN_OR_RETURN(std::vector<Tensor> inputs, InputsFor(InputInfo(graph), calls.size()));
      for (size_t i = 0; i < graph.states().size(); ++i)
        inputs.push_back(state.empty() ? graph.states()[i].initial : state[i]);
      KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, Evaluate(graph, inputs, observer));
      const auto first_state = results.begin() + std::ssize(graph.outputs());
      calls.emplace_back(results.begin(), first_state);
      state.assign(first_state, results.end());
    }
    return calls;
  }

  Status CheckOutputs(Tensors outputs, Tensors expected, bool quantized) const {
    if (outputs.size() != expected.size()) return InternalError("there are %d outputs", outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor actual = AsFloats(outputs[i]);
      if (actual.size() != expected[i].size()) return InternalError("output %d is %s", i, ToString(actual.shape()));
      double worst = 0, squares = 0;
      for (int64_t j = 0; j < actual.size(); ++j) {
        const double difference = std::abs(actual.values<float>()[j] - expected[i].values<float>()[j]);
        worst = std::isnan(difference) ? difference : std::max(worst, difference);
        squares += difference * difference;
      }
      const double error = (quantized ? std::sqrt(squares / static_cast<double>(actual.size())) : worst) / largest_;
      const double bound = quantized ? kQuantizedBound : kFloatBound;
      if (std::isnan(error) || error > bound) {
        return InternalError("output %d has an error of %g, and the bound is %g", i, error, bound);
      }
    }
    return OkStatus();
  }

  Status CheckCalls(const Calls& calls, const Calls& expected, bool quantized) const {
    for (size_t i = 0; i < calls.size(); ++i)
      KILN_RETURN_IF_ERROR(WithContext(CheckOutputs(calls[i], expected[i], quantized), Formatted("call %d", i)));
    return OkStatus();
  }

  Status CheckGraph(const Graph& graph, const Calls& expected, bool quantized) const {
    KILN_ASSIGN_OR_RETURN(const Calls calls, EvaluateCalls(graph));
    return CheckCalls(calls, expected, quantized);
  }

  Status CheckFile(ByteView file, bool quantized) const {
    KILN_ASSIGN_OR_RETURN(const Program loaded, Program::Load(file));
    KILN_ASSIGN_OR_RETURN(const Program program, WithTail(loaded));
    KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
    Calls first, again;
    for (Calls* calls : {&first, &again}) {
      while (calls->size() < calls_) {
        KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, InputsFor(program.info().inputs, calls->size()));
        KILN_ASSIGN_OR_RETURN(calls->emplace_back(), session.Run(inputs));
      }
      session.ResetState();
    }
    if (again != first) return InternalError("the same calls gave other outputs the second time in one session");
    return CheckCalls(first, expected_, quantized);
  }

  // A truncated file must be refused, or still be right. Two lengths are tried, since one may drop just an optional
  // part.
  Status CheckHalf(ByteView file, bool quantized) const {
    const ByteView half = file.first(file.size() / 2);
    if (half.empty() || !Program::Load(half).ok() || !Program::Load(half.first(half.size() - 1)).ok())
      return OkStatus();
    return CheckFile(half, quantized);
  }

  // Round trip through a stage file. The seed picks one of the four stages.
  Status CheckOnward(CompileOptions options, bool quantized, const Bytes& expected) const {
    options.stop_after = static_cast<Stage>(seed_ % 4);
    KILN_ASSIGN_OR_RETURN(const Artifact stage, Compile(graph_.Clone(), options, Calibration(quantized)));
    const bool is_still_float = options.stop_after < Stage::kQuantized;
    KILN_ASSIGN_OR_RETURN(const Artifact onward,
                          CompileModel(stage.bytes, {.jobs = 1}, Calibration(quantized && is_still_float)));
    if (onward.bytes == expected) return OkStatus();
    return InternalError("compiling onward from the %s stage gave other bytes", Name(options.stop_after));
  }

  uint64_t seed_;
  Graph graph_;
  std::array<std::vector<Tensor>, 4> samples_;  // All are for calibration.
  size_t calls_ = 1;                            // How many of them are run.
  Calls expected_;
  double largest_ = 1;  // That of the inputs.
};

}  // namespace

StatusOr<CheckSummary> CheckTarget(const CompileOptions& options, uint64_t first_seed, size_t count) {
  return Guarded([&]() -> StatusOr<CheckSummary> {
    KILN_ASSIGN_OR_RETURN(const Target* target, FindTarget(options.target.empty() ? "cpu" : options.target));
    KILN_RETURN_IF_ERROR(Machine::For(*target).status());
    CheckSummary summary;
    for (const Device& device : target->devices) summary.steps[std::string(device.name)] = 0;
    for (uint64_t seed = first_seed; seed - first_seed < count; ++seed) {
      Trial trial(seed);
      KILN_RETURN_IF_ERROR(trial.RunReference());
      for (const bool quantized : {false, true}) {
        if (quantized && !target->quantization) continue;
        const std::string context = Formatted("seed %d, %s", seed, quantized ? "quantised" : "in float");
        KILN_RETURN_IF_ERROR(WithContext(trial.Check(options, quantized, summary), context));
      }
    }
    return summary;
  });
}

}  // namespace kiln
