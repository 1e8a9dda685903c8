#include "driver/pipeline.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/ir/print.h"
#include "kiln/passes/passes.h"
#include "pipeline/pipeline.h"
#include "quantize/pixels.h"
#include "quantize/quantize.h"
#include "schedule/devices.h"
#include "schedule/generate.h"

namespace kiln {
namespace {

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

TargetSettings SettingsOf(const Job& job) {
  const CompileOptions& options = job.options;
  TargetSettings settings{.format = std::string(job.format.name),
                          .options = options.target_options,
                          .weight_bits = options.quantization.weight_bits,
                          .least_memory = options.least_memory,
                          .memory_limit = options.memory_limit,
                          .fuse = !options.no_fusion,
                          .share_memory = !options.no_memory_sharing};
  if (!options.output_name.empty()) settings.name = std::filesystem::path(options.output_name).stem();
  return settings;
}

// The operand of an elementwise function of one tensor, or null for any other node.
const Value* SoleOperand(const Node& node) {
  if (!node.op().info().elementwise) return nullptr;
  auto operands = node.inputs() | std::views::filter([](const Value* operand) { return !operand->constant(); });
  return std::ranges::distance(operands) == 1 ? operands.front() : nullptr;
}

// A layer includes its activation: the functions of one tensor that follow it. Rounding before those would undo the
// gain. This is asked while the target is still fusing, so it cannot go by what the target fuses.
bool IsInLayers(const Node& node, const std::vector<std::string>& layers) {
  constexpr int kLongestActivation = 8;  // Keeps a long chain of such functions from costing quadratic time.
  if (layers.empty()) return false;
  const Node* at = &node;
  for (int i = 0; std::ranges::count(layers, at->name) == 0; ++i) {
    const Value* operand = SoleOperand(*at);
    if (operand == nullptr || i == kLongestActivation) return false;
    at = &operand->producer();
  }
  return true;
}

class Pipeline {
 public:
  Pipeline(Checkpoint start, const Job& job, StageRunner& stages)
      : state_(std::move(start)),
        graph_(state_.graph),
        job_(job),
        machine_(job.machine),
        stages_(stages),
        hooks_(stages.hooks()),
        settings_(SettingsOf(job)) {
    settings_.will_quantize = [this](const Node& node) {
      return state_.quantizes && !IsInLayers(node, state_.float_layers);
    };
  }

  StatusOr<Outcome> Run(Stage end, bool rank_layers) {
    const auto is_due = [&](Stage stage) { return state_.stage < stage && stage <= end; };
    if (is_due(Stage::kOptimized)) KILN_RETURN_IF_ERROR(Optimize());
    if (is_due(Stage::kQuantized)) KILN_RETURN_IF_ERROR(Quantize(rank_layers));
    if (is_due(Stage::kAdapted)) KILN_RETURN_IF_ERROR(Adapt());
    KILN_ASSIGN_OR_RETURN(Artifact artifact, end == Stage::kGenerated ? Generate() : Save());
    artifact.quantization = state_.quantization;
    KILN_RETURN_IF_ERROR(Measure(artifact));
    if (end == Stage::kGenerated && hooks_.on_stage) hooks_.on_stage(end);
    return Outcome{std::move(artifact), std::move(findings_.ranked_layers)};
  }

 private:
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
    state_.quantizes =
        target.quantization && (job_.calibration.available() || (!target.native && HasQuantizedLayers(graph_)));
    if (target.quantization && !target.native && !state_.quantizes) {
      Note(hooks_, "without --calibration the network stays float, and devices that need integers stay idle");
    }
    PassManager passes = stages_.NewPasses();
    AddTargetPasses(Stage::kOptimized, passes);
    passes.Add(EliminateDeadCode()).Add(AssignDevices(machine_, settings_.will_quantize));
    if (state_.quantizes) {
      passes.Add(ReadPixelsDirectly(machine_, settings_.will_quantize))
          .Add(AssignDevices(machine_, settings_.will_quantize));
    }
    return stages_.Run(Stage::kOptimized, passes, state_);
  }

  Status Quantize(bool rank_layers) {
    if (!state_.quantizes) {
      state_.stage = Stage::kQuantized;
      return OkStatus();
    }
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
        stages_.Run(Stage::kQuantized, stages_.NewPasses().Add(QuantizeGraph(machine_, request, findings_)), state_));
    for (const std::string& note : findings_.notes) Note(hooks_, note);
    if (findings_.reference)
      state_.quantization.emplace(std::move(findings_.report)).float_layers = state_.float_layers;
    return OkStatus();
  }

  // The steps around the network join it only now, so that calibration sees the network alone. They run on the CPU
  // runtime. On a machine without that, they are the caller's.
  Status Adapt() {
    KILN_ASSIGN_OR_RETURN(const auto steps, pipeline::Settings::Of(job_.options.pipeline, job_.options.fit));
    is_surrounded_ =
        (steps.takes_frames() || steps.detects()) && std::ranges::any_of(machine_.targets(), &Target::native);
    PassManager passes = stages_.NewPasses().Add(IsolateFloatNodes(machine_));
    if (is_surrounded_) {
      passes.Add({"add-pipeline", [&](Graph& graph) { return pipeline::Surround(graph, steps); }});
      passes.Add(AssignDevices(machine_));
    }
    passes.Add(FoldConstants()).Add(LowerNodes(machine_));
    AddTargetPasses(Stage::kAdapted, passes);
    // The second assignment is for the nodes that were added since the first.
    passes.Add(FoldConstants()).Add(AssignDevices(machine_)).Add(InsertCopies(machine_));
    return stages_.Run(Stage::kAdapted, passes, state_);
  }

  StatusOr<Artifact> Generate() {
    KILN_ASSIGN_OR_RETURN(Plan plan, GeneratePlan(graph_, machine_, settings_));
    plan.info.format = job_.format.name;
    KILN_RETURN_IF_ERROR(CompleteNetInfo(graph_, machine_, job_.options, plan.info));
    KILN_ASSIGN_OR_RETURN(Bytes bytes, job_.format.write(plan, settings_));
    std::vector<Companion> companions;
    if (job_.format.write_companions) {
      KILN_ASSIGN_OR_RETURN(companions, job_.format.write_companions(plan, settings_));
    }
    NetInfo info = plan.info;
    return Artifact{.info = std::move(info),
                    .bytes = std::move(bytes),
                    .companions = std::move(companions),
                    .plan = std::make_shared<const Plan>(std::move(plan))};
  }

  StatusOr<Artifact> Save() {
    state_.options = job_.options;
    if (state_.stage > Stage::kParsed) state_.options.target = machine_.target().name;
    KILN_ASSIGN_OR_RETURN(NetInfo info, DescribeCheckpoint(state_));
    KILN_ASSIGN_OR_RETURN(Bytes bytes, WriteStageFile(state_));
    return Artifact{.info = std::move(info), .bytes = std::move(bytes)};
  }

  // The outputs are measured on the file itself, so that the device's own arithmetic counts. The quantised graph's
  // figures stand where nothing here runs such a file, where it has other inputs or outputs than the network, and
  // where an earlier call did the quantising.
  Status Measure(Artifact& artifact) const {
    if (!artifact.quantization) return OkStatus();
    if (findings_.reference && artifact.plan && !is_surrounded_) {
      if (const StatusOr<GraphRunner> run = RunnerFor(artifact); run.ok()) {
        KILN_ASSIGN_OR_RETURN(artifact.quantization->outputs, findings_.reference->Compare(*run));
      }
    }
    const std::optional<Diagnostic> warning = PoorResultWarning(*artifact.quantization);
    if (warning && hooks_.on_diagnostic) hooks_.on_diagnostic(*warning);
    return OkStatus();
  }

  Checkpoint state_;
  Graph& graph_;
  const Job& job_;
  const Machine& machine_;
  StageRunner& stages_;
  const CompileHooks& hooks_;
  TargetSettings settings_;
  bool is_surrounded_ = false;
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
  const std::string stem = Formatted("%s/%02d-%s", dump_directory_, dumps_++, pass.name);
  KILN_RETURN_IF_ERROR(WriteFile(stem + ".txt", AsBytes(ToText(graph))));
  return WriteFile(stem + ".dot", AsBytes(ToGraphviz(graph)));
}

Status StageRunner::Run(Stage stage, const PassManager& passes, Checkpoint& checkpoint) const {
  KILN_RETURN_IF_ERROR(passes.Run(checkpoint.graph));
  KILN_RETURN_IF_ERROR(dump_status_);
  checkpoint.graph.Renumber();  // So that what follows is the same whether or not the graph goes through a file.
  checkpoint.stage = stage;
  if (hooks_.on_stage) hooks_.on_stage(stage);
  return OkStatus();
}

StatusOr<Outcome> RunPipeline(Checkpoint start, Stage end, const Job& job, StageRunner& stages, bool rank_layers) {
  return Pipeline(std::move(start), job, stages).Run(end, rank_layers);
}

}  // namespace kiln
