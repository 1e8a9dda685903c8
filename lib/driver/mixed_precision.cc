// Every trial is a whole compile, since a float layer changes devices and lowering, and is measured on its own file.
#include <algorithm>

#include "driver/pipeline.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

using Names = std::vector<std::string>;

// Each costs a compile.
constexpr size_t kMaxRemovals = 16;

double WorstError(const Artifact& artifact) {
  double worst = 0;
  if (!artifact.quantization) return worst;
  for (const QuantizationReport::Output& output : artifact.quantization->outputs) worst = std::max(worst, output.error);
  return worst;
}

class Search {
 public:
  Search(const Checkpoint& parsed, const Job& job, const CompileHooks& hooks)
      : parsed_(parsed), job_(job), hooks_(hooks), bound_(job.options.quantization.max_error.value_or(0)) {}

  // Bisects for the fewest of the most harmful layers, and then drops any of those that is not needed after all.
  StatusOr<Names> Run() {
    KILN_ASSIGN_OR_RETURN(const Outcome plain, Try({}, true));
    if (WorstError(plain.artifact) <= bound_) return WithNamed({});
    const Names& ranked = plain.ranked_layers;
    size_t too_few = 0;
    for (size_t count = 1; kept_.empty(); count *= 2) {
      KILN_ASSIGN_OR_RETURN(const bool enough, Suffices(First(ranked, count)));
      if (enough) break;
      if (count >= ranked.size()) {
        return Unsupported(
            "an output's error is above --max-error %g even with every layer in float; raise the bound, or leave out "
            "--calibration",
            bound_);
      }
      too_few = count;
    }
    while (too_few + 1 < kept_.size()) {
      const size_t count = (too_few + kept_.size()) / 2;
      KILN_ASSIGN_OR_RETURN(const bool enough, Suffices(First(ranked, count)));
      if (!enough) too_few = count;
    }
    for (size_t i = kept_.size() - 1, left = kMaxRemovals; i-- > 0 && left-- > 0;) {
      Names fewer = kept_;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
      KILN_RETURN_IF_ERROR(Suffices(fewer).status());
    }
    Note(hooks_, DescribeCost(plain.artifact, best_));
    return WithNamed(kept_);
  }

 private:
  static Names First(Names names, size_t count) {
    names.resize(std::min(count, names.size()));
    return names;
  }

  Names WithNamed(const Names& chosen) const {
    Names all = job_.options.quantization.float_layers;
    all.insert(all.end(), chosen.begin(), chosen.end());
    return all;
  }

  StatusOr<Outcome> Try(const Names& chosen, bool rank_layers) const {
    const CompileHooks silent;
    StageRunner stages(silent, "");
    Checkpoint start{.graph = parsed_.graph.Clone(), .float_layers = WithNamed(chosen)};
    StatusOr<Outcome> outcome = RunPipeline(std::move(start), Stage::kGenerated, job_, stages, rank_layers);
    if (chosen.empty()) return outcome;
    return WithContext(std::move(outcome), Formatted("with %d layers in float for --max-error", chosen.size()));
  }

  // Keeps the layers if they meet the bound.
  StatusOr<bool> Suffices(const Names& chosen) {
    KILN_ASSIGN_OR_RETURN(Outcome outcome, Try(chosen, false));
    const double error = WorstError(outcome.artifact);
    Note(hooks_, Formatted("with %d layers in float the error is %.4f", chosen.size(), error));
    if (error > bound_) return false;
    kept_ = chosen;
    best_ = std::move(outcome.artifact);
    return true;
  }

  std::string DescribeCost(const Artifact& before, const Artifact& after) const {
    const auto milliseconds = [](const Artifact& artifact) {
      double total = 0;
      for (const StepInfo& step : artifact.info.steps) total += step.estimated_us.value_or(0) / 1000;
      return total;
    };
    std::string text =
        Formatted("%d layers in float take the error from %.4f to %.4f, and the file from %d to %d bytes", kept_.size(),
                  WorstError(before), WorstError(after), before.bytes.size(), after.bytes.size());
    if (milliseconds(before) > 0) {
      text += Formatted(". The estimated time goes from %.1f to %.1f ms", milliseconds(before), milliseconds(after));
    }
    return text;
  }

  const Checkpoint& parsed_;
  const Job& job_;
  const CompileHooks& hooks_;
  double bound_;
  Names kept_;
  Artifact best_;
};

}  // namespace

StatusOr<std::vector<std::string>> ChooseFloatLayers(const Checkpoint& parsed, const Job& job,
                                                     const CompileHooks& hooks) {
  if (!job.options.quantization.max_error) return job.options.quantization.float_layers;
  return Search(parsed, job, hooks).Run();
}

}  // namespace kiln
