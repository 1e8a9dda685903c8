#include "driver/pipeline.h"

#include <algorithm>
#include <filesystem>

#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/ir/print.h"
#include "kiln/passes/passes.h"
#include "quantize/pixels.h"
#include "quantize/quantize.h"
#include "schedule/devices.h"
#include "schedule/generate.h"

namespace kiln {
namespace {

int NarrowestWeights(const Graph& graph) {
  int64_t bytes = SizeOf(DType::kFloat32);
  for (const Node* node : graph.order()) {
    if (node->op().info().has_weights) bytes = std::min(bytes, SizeOf(node->input(1)->type().dtype));
  }
  return static_cast<int>(8 * bytes);
}

bool HasQuantizedLayers(const Graph& graph) {
  return std::ranges::any_of(graph.order(), [](const Node* node) {
    return node->op().info().has_weights && node->result()->type().quantization;
  });
}

Status CheckLayerNames(const Graph& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::none_of(graph.order(),
                             [&](const Node* node) { return NeedsDevice(*node) && node->name == name; })) {
      return Invalid("--float-layer: there is no layer %s. `kiln info` on the model lists them as steps", Quoted(name));
    }
  }
  return OkStatus();
}

class Pipeline {
 public:
  Pipeline(Graph graph, const Job& job, StageRunner& stages, const std::vector<std::string>& float_layers)
      : graph_(std::move(graph)),
        job_(job),
        machine_(job.machine),
        stages_(stages),
        hooks_(stages.hooks()),
        float_layers_(float_layers),
        settings_{std::string(job.format.name), job.options.target_options, job.options.quantization.weight_bits} {
    settings_.will_quantize = [this](const Node& node) {
      return quantizes_ && std::ranges::count(float_layers_, node.name) == 0;
    };
  }

  StatusOr<Outcome> Run(bool rank_layers) {
    KILN_RETURN_IF_ERROR(Optimize());
    if (quantizes_) KILN_RETURN_IF_ERROR(Quantize(rank_layers));
    KILN_RETURN_IF_ERROR(Adapt());
    KILN_ASSIGN_OR_RETURN(Artifact artifact, Generate());
    KILN_RETURN_IF_ERROR(Measure(artifact));
    if (hooks_.on_stage) hooks_.on_stage(Stage::kGenerated);
    return Outcome{std::move(artifact), std::move(findings_.ranked_layers)};
  }

 private:
  void Note(const std::string& message) const {
    if (hooks_.on_note) hooks_.on_note(message);
  }

  void AddTargetPasses(Stage stage, PassManager& passes) const {
    for (const Target* target : machine_.targets()) {
      if (target->add_passes) target->add_passes(stage, settings_, passes);
    }
  }

  // The native target runs a quantised model as it is. Any other needs it in its own scheme, with samples or without.
  Status Optimize() {
    KILN_RETURN_IF_ERROR(stages_.NewPasses().Add(kiln::Optimize()).Run(graph_));
    KILN_RETURN_IF_ERROR(CheckLayerNames(graph_, job_.options.quantization.float_layers));
    const Target& target = machine_.target();
    quantizes_ =
        target.quantization && (job_.calibration.available() || (!target.native && HasQuantizedLayers(graph_)));
    if (target.quantization && !target.native && !quantizes_) {
      Note("without --calibration the network stays float, and devices that need integers stay idle");
    }
    PassManager passes = stages_.NewPasses();
    AddTargetPasses(Stage::kOptimized, passes);
    passes.Add(EliminateDeadCode()).Add(AssignDevices(machine_, settings_.will_quantize));
    if (quantizes_) {
      passes.Add(ReadPixelsDirectly(machine_, settings_.will_quantize))
          .Add(AssignDevices(machine_, settings_.will_quantize));
    }
    return stages_.Run(Stage::kOptimized, passes, graph_);
  }

  Status Quantize(bool rank_layers) {
    KILN_ASSIGN_OR_RETURN(Calibration calibration, job_.calibration.For(graph_));
    // The samples are run several times over. Progress is told as if each were run once.
    if (hooks_.on_calibration) {
      calibration.on_progress = [this, total = calibration.sample_count()](double done) {
        while (static_cast<double>(progress_) + 0.5 < done * static_cast<double>(total))
          hooks_.on_calibration(++progress_, total);
      };
    }
    const QuantizationRequest request{machine_.target().quantization.value_or(QuantizationScheme{}),
                                      job_.options.quantization, std::move(calibration), settings_.will_quantize,
                                      rank_layers};
    KILN_RETURN_IF_ERROR(
        stages_.Run(Stage::kQuantized, stages_.NewPasses().Add(QuantizeGraph(machine_, request, findings_)), graph_));
    for (const std::string& note : findings_.notes) Note(note);
    return OkStatus();
  }

  Status Adapt() {
    PassManager passes =
        stages_.NewPasses().Add(IsolateFloatNodes(machine_)).Add(FoldConstants()).Add(LowerNodes(machine_));
    AddTargetPasses(Stage::kAdapted, passes);
    // The second assignment is for the nodes that were added since the first.
    passes.Add(FoldConstants()).Add(AssignDevices(machine_)).Add(InsertCopies(machine_));
    return stages_.Run(Stage::kAdapted, passes, graph_);
  }

  StatusOr<Artifact> Generate() {
    KILN_ASSIGN_OR_RETURN(Plan plan, GeneratePlan(graph_, machine_, settings_));
    KILN_RETURN_IF_ERROR(DescribePreprocessing(job_.options, plan.info.inputs));
    plan.info.format = job_.format.name;
    plan.info.bits = NarrowestWeights(graph_);
    KILN_ASSIGN_OR_RETURN(Bytes bytes, job_.format.write(plan, settings_));
    std::vector<Companion> companions;
    if (job_.format.write_companions) {
      KILN_ASSIGN_OR_RETURN(companions, job_.format.write_companions(plan, settings_));
    }
    return Artifact{.info = std::move(plan.info), .bytes = std::move(bytes), .companions = std::move(companions)};
  }

  // The outputs are measured on the file itself, so that the device's own arithmetic counts. Where nothing here runs
  // such a file, the quantised graph's figures stand.
  Status Measure(Artifact& artifact) {
    if (!findings_.reference) return OkStatus();
    QuantizationReport& report = artifact.quantization.emplace(std::move(findings_.report));
    report.float_layers = float_layers_;
    if (const StatusOr<GraphRunner> run = RunnerFor(artifact); run.ok()) {
      KILN_ASSIGN_OR_RETURN(report.outputs, findings_.reference->Compare(*run));
    }
    if (const std::optional<std::string> warning = PoorResultWarning(report)) Warn(hooks_, *warning);
    return OkStatus();
  }

  Graph graph_;
  const Job& job_;
  const Machine& machine_;
  StageRunner& stages_;
  const CompileHooks& hooks_;
  const std::vector<std::string>& float_layers_;
  TargetSettings settings_;
  bool quantizes_ = false;
  size_t progress_ = 0;
  QuantizationFindings findings_;
};

}  // namespace

PassManager StageRunner::NewPasses() {
  return PassManager([this](const Pass& pass, const Graph& graph, std::chrono::nanoseconds time) {
    if (hooks_.on_pass) hooks_.on_pass(pass, graph, time);
    if (!dump_directory_.empty()) dump_status_.Update(Dump(pass, graph));
  });
}

Status StageRunner::Dump(const Pass& pass, const Graph& graph) {
  std::error_code reported_by_write;
  std::filesystem::create_directories(dump_directory_, reported_by_write);
  const std::string stem = StrFormat("%s/%02d-%s", dump_directory_, dumps_++, pass.name);
  KILN_RETURN_IF_ERROR(WriteFile(stem + ".txt", AsBytes(ToText(graph))));
  return WriteFile(stem + ".dot", AsBytes(ToGraphviz(graph)));
}

Status StageRunner::Run(Stage stage, const PassManager& passes, Graph& graph) const {
  KILN_RETURN_IF_ERROR(passes.Run(graph));
  KILN_RETURN_IF_ERROR(dump_status_);
  if (hooks_.on_stage) hooks_.on_stage(stage);
  return OkStatus();
}

StatusOr<Outcome> RunPipeline(Graph graph, const Job& job, StageRunner& stages,
                              const std::vector<std::string>& float_layers, bool rank_layers) {
  return Pipeline(std::move(graph), job, stages, float_layers).Run(rank_layers);
}

}  // namespace kiln
