// Mixed precision: keeps layers in float until a calibrated network is accurate enough. The search is on the graph, but
// a float layer changes devices and lowering, so each set that it proposes is compiled, and judged on its own file.
#include <algorithm>
#include <cmath>

#include "driver/stages.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

constexpr int kMostRepairs = 4;
constexpr size_t kMostNamedLayers = 5;

Checkpoint CopyOf(const Checkpoint& checkpoint) {
  return {checkpoint.stage,      checkpoint.graph.Clone(), checkpoint.options,      checkpoint.sample_inputs,
          checkpoint.calibrated, checkpoint.quantizes,     checkpoint.float_layers, checkpoint.quantization,
          checkpoint.size_level, checkpoint.tail,          checkpoint.head_options};
}

// A --max-error, in two decimals, that accepts this loss.
double AcceptingLimit(double loss) { return std::ceil(loss * 100 + 0.5) / 100; }

std::string DescribeCost(const Outcome& before, const Outcome& after, size_t layers) {
  const auto milliseconds = [](const Outcome& outcome) {
    double total = 0;
    for (const StepInfo& step : outcome.artifact.info.steps) total += step.estimated_us.value_or(0) / 1000;
    return total;
  };
  const auto loss = [](const Outcome& outcome) { return outcome.verdict.value_or(Verdict{}).worst_loss(); };
  std::string text = Formatted(
      "keeping %d layer%s in float takes the loss from %.3g to %.3g, and the file from %d to %d bytes", layers,
      layers == 1 ? "" : "s", loss(before), loss(after), before.artifact.bytes.size(), after.artifact.bytes.size());
  if (milliseconds(before) > 0) {
    text += Formatted(". The estimated time goes from %.1f to %.1f ms", milliseconds(before), milliseconds(after));
  }
  if (before.artifact.info.footprint && before.verdict.value_or(Verdict{}).fault.empty())
    text += Formatted(". Floats are slow on a microcontroller; --max-error %.2f does without",
                      AcceptingLimit(loss(before)));
  return text;
}

class Repairer {
 public:
  Repairer(const Checkpoint& start, Stage end, const Job& job) : start_(start), end_(end), job_(job) {}

  // `plain` is the outcome without a repair.
  StatusOr<Artifact> Run(Outcome plain, StageRunner& stages) {
    const Verdict verdict = plain.verdict.value_or(Verdict{});
    if (!plain.calibrated || verdict.excess <= 1 || !job_.options.quantization.check) return std::move(plain.artifact);

    RepairGoal goal = GoalFor(verdict, plain.artifact.info);
    Outcome latest{.calibrated = std::move(plain.calibrated)};
    Status obstacle;
    for (int round = 0; round < kMostRepairs && latest.calibrated; ++round, goal.excess /= 2) {
      KILN_ASSIGN_OR_RETURN(const Repair repair, FindRepair(*latest.calibrated, job_.machine, goal));
      blamed_.insert(blamed_.end(), repair.layers.begin(), repair.layers.end());
      // Devices are chosen on the way to the optimized stage.
      if (!repair.suffices || start_.stage > Stage::kParsed) break;
      if (repair.layers.empty()) continue;  // The device's own arithmetic loses more than the graph shows.

      Checkpoint again = CopyOf(start_);
      again.float_layers.insert(again.float_layers.end(), blamed_.begin(), blamed_.end());
      const CompileHooks quiet{.on_pass = stages.hooks().on_pass};
      StageRunner rerun = stages.With(quiet);
      StatusOr<Outcome> outcome = RunStages(std::move(again), end_, job_, rerun);
      obstacle = outcome.status();
      if (absl::IsUnimplemented(obstacle) || absl::IsResourceExhausted(obstacle)) break;
      KILN_ASSIGN_OR_RETURN(latest, std::move(outcome));
      if (latest.verdict.value_or(Verdict{}).excess > 1) continue;
      cost_ = DescribeCost(plain, latest, blamed_.size());
      return std::move(latest.artifact);
    }
    if (verdict.fault.empty()) return std::move(plain.artifact);
    return Refusal(verdict, obstacle);
  }

  // Empty if nothing was repaired.
  const std::string& cost() const { return cost_; }

 private:
  // Without --max-error, a repair may move only a little work off an accelerator, or into float if the loss is
  // tolerable.
  RepairGoal GoalFor(const Verdict& verdict, const NetInfo& info) const {
    constexpr int64_t kFewMacs = 1 << 20, kMacsOfASlowSecond = 1 << 24;
    if (job_.options.quantization.max_error) return {.takes_easy_gains = false};
    int64_t macs = 0;
    for (const StepInfo& step : info.steps) macs += step.macs;
    RepairGoal goal{.excess = 0.8};
    if (verdict.fault.empty()) {
      goal.most_macs = std::max(macs / 10, kFewMacs);
    } else if (job_.machine.devices().size() > 1) {
      goal.most_macs = std::max(macs / 10, kMacsOfASlowSecond);
    }
    return goal;
  }

  Status Refusal(const Verdict& verdict, const Status& obstacle) const {
    const std::span worst = std::span(blamed_).first(std::min(blamed_.size(), kMostNamedLayers));
    std::vector<std::string> names(worst.size());
    std::ranges::transform(worst, names.begin(), Quoted);
    std::string text =
        Formatted("quantisation loses too much: on %d %ssample%s, %s. ", verdict.figures.samples,
                  verdict.figures.held_out ? "held-out " : "", verdict.figures.samples == 1 ? "" : "s", verdict.fault);
    if (!names.empty()) text += Formatted("The layers that lose most are %s. ", Join(names, ", "));
    if (!obstacle.ok()) text += Formatted("With the worst %d in float, %s. ", blamed_.size(), Message(obstacle));
    if (start_.stage > Stage::kParsed) text += "Layers can be kept in float only from the model or its parsed stage. ";
    Status error = Unsupported(
        "%sCheck the samples and their normalisation, or state with --max-error what loss is acceptable: %.2f accepts "
        "this result, and a lower figure keeps as many layers in float as it takes",
        text, AcceptingLimit(verdict.worst_loss()));
    for (const std::string& layer : worst) error = Blame(error, layer, Message(error));
    return error;
  }

  const Checkpoint& start_;
  Stage end_;
  const Job& job_;
  std::vector<std::string> blamed_;
  std::string cost_;
};

StatusOr<Artifact> RunAndRepair(const Checkpoint& start, Stage end, const Job& job, StageRunner& stages,
                                const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(Outcome plain, RunStages(CopyOf(start), end, job, stages));
  Repairer repairer(start, end, job);
  StatusOr<Artifact> artifact = repairer.Run(std::move(plain), stages);
  if (!repairer.cost().empty()) Note(hooks, repairer.cost());
  return artifact;
}

}  // namespace

StatusOr<Artifact> RunWithinLoss(Checkpoint start, Stage end, const Job& job, StageRunner& stages) {
  const bool calibrates = job.calibration.available() && start.stage < Stage::kQuantized && start.stage < end;
  if (calibrates && end == Stage::kGenerated) return RunAndRepair(start, end, job, stages, stages.hooks());
  if (calibrates) {
    // A stage file must lead to the same bytes as the model does, so the finished file decides its float layers and
    // gives its loss. If there can be no such file, the quantised graph does.
    const CompileHooks silent;
    StageRunner trial(silent, "");
    StatusOr<Artifact> whole = RunAndRepair(start, Stage::kGenerated, job, trial, stages.hooks());
    if (absl::IsUnimplemented(whole.status()) || absl::IsResourceExhausted(whole.status())) {
      whole = RunAndRepair(start, Stage::kQuantized, job, trial, stages.hooks());
    }
    KILN_RETURN_IF_ERROR(whole.status());
    if (whole->quantization) start.float_layers = whole->quantization->float_layers;
    if (end >= Stage::kQuantized) start.quantization = whole->quantization;
  }
  KILN_ASSIGN_OR_RETURN(Outcome outcome, RunStages(std::move(start), end, job, stages));
  return std::move(outcome.artifact);
}

}  // namespace kiln
