#include "driver/stages.h"

#include <algorithm>

#include "driver/tail.h"
#include "ir/blame.h"
#include "kiln/base/diagnostic.h"
#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops/control.h"
#include "kiln/ir/ops/elementwise.h"
#include "kiln/passes/passes.h"
#include "pipeline/pipeline.h"
#include "quantize/pixels.h"
#include "quantize/quantize.h"
#include "schedule/devices.h"
#include "schedule/generate.h"

namespace kiln {
namespace {

bool HasQuantizedLayers(const Graph& graph) {
  return std::ranges::any_of(AllNodes(graph), [](const Node* node) {
    return node->op().info().has_weights && node->result()->type().quantization;
  });
}

const Node* FindControlFlow(const Graph& graph) {
  const auto found =
      std::ranges::find_if(graph.order(), [](const Node* node) { return node->is<If>() || node->is<Loop>(); });
  return found != graph.order().end() ? *found : nullptr;
}

Status CheckLayerNames(const Graph& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::none_of(AllNodes(graph),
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
                          .pipeline = options.pipeline,
                          .weight_bits = options.quantization.weight_bits,
                          .least_memory = options.least_memory,
                          .memory_limit = options.memory_limit,
                          .fuse = !options.no_fusion,
                          .share_memory = !options.no_memory_sharing,
                          .takes_tensors = job.format.takes_tensors};
  if (!options.output_name.empty()) settings.name = Utf8(NativePath(options.output_name).stem());
  return settings;
}

class Compilation {
 public:
  Compilation(Checkpoint start, const Job& job, StageRunner& stages)
      : state_(std::move(start)),
        graph_(state_.graph),
        job_(job),
        machine_(job.machine),
        stages_(stages),
        hooks_(stages.hooks()),
        settings_(SettingsOf(job)) {
    settings_.size_level = std::clamp(state_.size_level, 0, machine_.target().size_levels - 1);
    settings_.will_quantize = [this](const Node& node) {
      return state_.quantizes && !IsInLayers(node, state_.float_layers);
    };
    settings_.allows_float = [this](const Node& node) {
      return state_.quantizes || std::ranges::count(state_.float_layers, node.name) > 0;
    };
  }

  StatusOr<Outcome> Run(Stage end) {
    const auto is_due = [&](Stage stage) { return state_.stage < stage && stage <= end; };
    if (is_due(Stage::kOptimized)) KILN_RETURN_IF_ERROR(Optimize());
    if (is_due(Stage::kQuantized)) KILN_RETURN_IF_ERROR(Quantize());
    KILN_ASSIGN_OR_RETURN(Artifact artifact, is_due(Stage::kAdapted) ? AdaptToFit(end) : Finish(end));
    artifact.quantization = state_.quantization;
    return Outcome{std::move(artifact), std::move(verdict_), std::move(findings_.calibrated)};
  }

 private:
  void AddTargetPasses(Stage stage, PassManager& passes) const {
    for (const Target* target : machine_.targets()) {
      if (target->add_passes) target->add_passes(stage, settings_, passes);
    }
  }

  Status RemoveControlFlow() {
    if (FindControlFlow(graph_) == nullptr) return OkStatus();
    const Pass flatten = FlattenControlFlow(machine_.Knows(Select::kInfo.name));
    return stages_.NewPasses().Add(HoistProducts()).Add(flatten).Add(kiln::Optimize()).Run(graph_);
  }

  Status ExpectNoControlFlow() const {
    const Node* left = FindControlFlow(graph_);
    if (left == nullptr) return OkStatus();
    return AtNode(
        Unsupported("target %s has no branches or loops, and this one depends on the inputs; fix the input that "
                    "decides it with --constant, or end the model before it with --output",
                    machine_.target().name),
        *left);
  }

  Status SplitOffTail() {
    KILN_ASSIGN_OR_RETURN(state_.tail, kiln::SplitOffTail(graph_, machine_, settings_));
    return OkStatus();
  }

  Status Optimize() {
    KILN_RETURN_IF_ERROR(stages_.NewPasses().Add(kiln::Optimize()).Run(graph_));
    const bool runs_control_flow = machine_.Knows(If::kInfo.name) && machine_.Knows(Loop::kInfo.name);
    if (!runs_control_flow) KILN_RETURN_IF_ERROR(RemoveControlFlow());
    KILN_RETURN_IF_ERROR(CheckLayerNames(graph_, job_.options.quantization.float_layers));
    if (machine_.target().leaves_tails && !pipeline::Detects(settings_.pipeline)) {
      KILN_RETURN_IF_ERROR(
          stages_.NewPasses().Add({"split-off-tail", [this](Graph&) { return SplitOffTail(); }}).Run(graph_));
    }
    if (!runs_control_flow) KILN_RETURN_IF_ERROR(ExpectNoControlFlow());
    const std::optional<QuantizationScheme>& scheme = machine_.target().quantization;
    const bool needs_its_scheme = scheme && !scheme->runs_any_encoding;
    state_.quantizes = scheme && (job_.calibration.available() || (needs_its_scheme && HasQuantizedLayers(graph_)));
    if (needs_its_scheme && !state_.quantizes) {
      Note(hooks_, "without --calibration the network stays float, and devices that need integers stay idle");
    }
    PassManager passes = stages_.NewPasses();
    AddTargetPasses(Stage::kOptimized, passes);
    passes.Add(EliminateDeadCode()).Add(AssignDevices(machine_, settings_));
    if (state_.quantizes) {
      passes.Add(ReadPixelsDirectly(machine_, settings_.will_quantize)).Add(AssignDevices(machine_, settings_));
    }
    return stages_.Run(Stage::kOptimized, passes, state_);
  }

  Status Quantize() {
    if (!state_.quantizes) {
      state_.stage = Stage::kQuantized;
      return OkStatus();
    }
    KILN_ASSIGN_OR_RETURN(const std::optional<Graph> selection, SplitOffSelection(graph_));
    KILN_ASSIGN_OR_RETURN(Calibration calibration, job_.calibration.For(graph_));
    // The samples are run several times over. Progress is reported as if each were run once.
    if (hooks_.on_calibration) {
      calibration.on_progress = [this, total = calibration.WithHeldOut().sample_count()](double done) {
        while (static_cast<double>(progress_) + 0.5 < done * static_cast<double>(total))
          hooks_.on_calibration(++progress_, total);
      };
    }
    KILN_ASSIGN_OR_RETURN(Detector detector, calibration.samples ? DetectorFor(graph_, job_.options) : Detector());
    const QuantizationRequest request{machine_.target().quantization.value_or(QuantizationScheme{}),
                                      job_.options.quantization, std::move(calibration), settings_.will_quantize,
                                      std::move(detector)};
    KILN_RETURN_IF_ERROR(stages_.NewPasses().Add(QuantizeGraph(machine_, request, findings_)).Run(graph_));
    for (const std::string& note : findings_.notes) Note(hooks_, note);
    if (findings_.calibrated && !state_.quantization) unmeasured_ = graph_.Clone();
    PassManager passes = stages_.NewPasses();
    if (selection) {
      KILN_RETURN_IF_ERROR(Measure(nullptr));
      unmeasured_.reset();
      passes.Add({"append-selection", [&](Graph& graph) { return AppendTail(graph, *selection); }})
          .Add(AssignDevices(machine_, settings_));
    }
    return stages_.Run(Stage::kQuantized, passes, state_);
  }

  Status CutAtHeads() {
    KILN_ASSIGN_OR_RETURN(std::optional<pipeline::HeadCut> cut, pipeline::CutAtHeads(graph_, settings_.pipeline));
    if (!cut) return OkStatus();
    state_.head_options = cut->head_options;
    KILN_ASSIGN_OR_RETURN(state_.tail, WriteTail(std::move(cut->tail)));
    return OkStatus();
  }

  // Pre- and postprocessing are added only now, so that calibration sees the network alone. If the target cannot run
  // them, they are left to the caller.
  Status Adapt() {
    KILN_ASSIGN_OR_RETURN(const auto steps, pipeline::Settings::Of(job_.options.pipeline, job_.options.fit));
    is_surrounded_ = (steps.takes_frames() || steps.detects()) && pipeline::RunsOn(machine_);
    const auto is_batch = [](const TensorInfo& input) {
      return input.layout != Layout::kNone && input.type.shape[0] > 1;
    };
    if (steps.detects() && !is_surrounded_ && std::ranges::any_of(InputInfo(graph_), is_batch))
      return Unsupported("on this target, --detect finds boxes in one picture at a time; compile it with a batch of 1");
    settings_.will_quantize = TargetSettings().will_quantize;  // Whatever was to be quantised is by now.
    PassManager passes = stages_.NewPasses().Add(IsolateFloatNodes(machine_));
    if (is_surrounded_) {
      passes.Add({"add-pipeline", [&](Graph& graph) { return pipeline::Surround(graph, steps); }});
      passes.Add(AssignDevices(machine_, settings_));
    } else if (steps.detects() && machine_.target().leaves_tails) {
      passes.Add({"cut-at-heads", [this](Graph&) { return CutAtHeads(); }});
    }
    passes.Add(FoldConstants()).Add(LowerNodes(machine_));
    for (const Device& device : machine_.devices()) {
      if (device.add_region_passes) device.add_region_passes(settings_, passes);
      if (device.compile_region) passes.Add(CompileRegions(machine_, device, settings_));
    }
    AddTargetPasses(Stage::kAdapted, passes);
    // Only the nodes that have been added need a device.
    passes.Add(FoldConstants()).Add(AssignDevices(machine_, settings_)).Add(InsertCopies(machine_));
    return stages_.Run(Stage::kAdapted, passes, state_);
  }

  Status Adapt(const Graph& quantized, int size_level) {
    graph_ = quantized.Clone();
    settings_.size_level = size_level;
    return Adapt();
  }

  // The bytes of the file plus its main memory.
  StatusOr<int64_t> SizeAtLevel(const Graph& quantized, int size_level) {
    KILN_RETURN_IF_ERROR(Adapt(quantized, size_level));
    KILN_ASSIGN_OR_RETURN(Plan plan, MakePlan());
    KILN_ASSIGN_OR_RETURN(const Artifact draft, Write(std::move(plan)));
    return std::ssize(draft.bytes) + draft.info.memory.front().bytes;
  }

  // If no level fits, the one that comes closest, so that the error gives the least shortfall.
  int SmallestLevel(const Graph& quantized, int levels) {
    std::pair<int64_t, int> best = {INT64_MAX, 0};
    for (int size_level = 0; size_level < levels; ++size_level) {
      const StatusOr<int64_t> size = SizeAtLevel(quantized, size_level);
      best = std::min(best, {size.ok() ? *size : BytesNeeded(size.status()), size_level});
    }
    return best.second;
  }

  StatusOr<Artifact> AdaptToFit(Stage end) {
    const int levels = machine_.target().size_levels;
    if (levels == 1) {
      KILN_RETURN_IF_ERROR(Adapt());
      return Finish(end);
    }
    const Graph quantized = std::move(graph_);
    Status nearest_miss;
    for (int size_level = settings_.least_memory ? SmallestLevel(quantized, levels) : 0; size_level < levels;
         ++size_level) {
      KILN_RETURN_IF_ERROR(Adapt(quantized, size_level));
      state_.size_level = size_level;
      StatusOr<Artifact> artifact = Generate();
      if (!absl::IsResourceExhausted(artifact.status())) return end == Stage::kGenerated ? artifact : Save();
      if (nearest_miss.ok() || BytesNeeded(artifact.status()) < BytesNeeded(nearest_miss))
        nearest_miss = artifact.status();
    }
    return end == Stage::kGenerated ? nearest_miss : Save();
  }

  StatusOr<Artifact> Finish(Stage end) { return end == Stage::kGenerated ? Generate() : Save(); }

  StatusOr<Plan> MakePlan() const {
    KILN_ASSIGN_OR_RETURN(Plan plan, GeneratePlan(graph_, machine_, settings_));
    plan.info.format = job_.format.name;
    KILN_RETURN_IF_ERROR(CompleteNetInfo(state_, machine_, job_.options, plan.info));
    if (!machine_.target().keeps_state) PassState(plan);
    return plan;
  }

  StatusOr<Artifact> Generate() {
    KILN_ASSIGN_OR_RETURN(Plan plan, MakePlan());
    if (unmeasured_) {  // The file records its loss, so a draft is written and measured first.
      KILN_ASSIGN_OR_RETURN(const Artifact draft, Write(plan));
      KILN_RETURN_IF_ERROR(Measure(is_surrounded_ ? nullptr : RunnerAsCalibrated(draft).value_or(nullptr)));
    }
    plan.info.quantization = state_.quantization;
    return Write(std::move(plan));
  }

  // A detector is cut at its heads after calibration, so validation runs the file and then the part that was cut off.
  StatusOr<GraphRunner> RunnerAsCalibrated(const Artifact& draft) const {
    KILN_ASSIGN_OR_RETURN(GraphRunner file, RunnerFor(draft));
    if (state_.head_options.empty()) return file;
    KILN_ASSIGN_OR_RETURN(Graph graph, ReadTail(state_.tail, draft.info.outputs));
    KILN_ASSIGN_OR_RETURN(const GraphRunner tail, MakeRunner(std::move(graph)));
    return [=](Tensors inputs, bool continues) -> StatusOr<std::vector<Tensor>> {
      KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> heads, file(inputs, continues));
      return tail(heads, false);
    };
  }

  StatusOr<Artifact> Write(Plan plan) const {
    KILN_ASSIGN_OR_RETURN(Bytes bytes, job_.format.write(plan, settings_));
    std::vector<Companion> companions;
    if (job_.format.write_companions) {
      KILN_ASSIGN_OR_RETURN(companions, job_.format.write_companions(plan, settings_));
    }
    NetInfo info = WithoutPassedState(plan.info);
    if (!state_.tail.empty() && state_.head_options.empty()) {
      KILN_ASSIGN_OR_RETURN(auto source, WriteTailSource(state_.tail, info.outputs, settings_.name));
      std::ranges::move(source, std::back_inserter(companions));
    }
    return Artifact{.info = std::move(info),
                    .bytes = std::move(bytes),
                    .companions = std::move(companions),
                    .plan = std::make_shared<const Plan>(std::move(plan))};
  }

  StatusOr<Artifact> Save() {
    KILN_RETURN_IF_ERROR(Measure(nullptr));
    state_.options = job_.options;
    if (state_.stage > Stage::kParsed) state_.options.target = machine_.target().name;
    KILN_ASSIGN_OR_RETURN(NetInfo info, DescribeCheckpoint(state_));
    KILN_ASSIGN_OR_RETURN(Bytes bytes, WriteStageFile(state_));
    if (bytes.size() >= kMaxFileBytes) {
      return TooLarge("the stage file would have %d bytes, and Kiln reads none of 2 GiB; compile the model in one go",
                      bytes.size());
    }
    return Artifact{.info = std::move(info), .bytes = std::move(bytes)};
  }

  // `file` runs the file itself, so that the device's own arithmetic counts. It is empty where nothing here runs such a
  // file, or where that has other inputs or outputs than the network, and then the quantised graph stands in.
  Status Measure(const GraphRunner& file) {
    if (!unmeasured_ || !findings_.calibrated) return OkStatus();
    const Judge& judge = findings_.calibrated->judge;
    KILN_ASSIGN_OR_RETURN(Verdict verdict, file ? judge.Assess(file) : judge.Assess(*unmeasured_));
    verdict.figures.held_out_loss = findings_.held_out_loss;
    verdict.figures.pixel_coverage = job_.calibration.pixel_coverage();
    verdict.figures.float_layers = state_.float_layers;
    state_.quantization = {verdict.figures, findings_.report.ranges, findings_.report.layers};
    verdict_ = std::move(verdict);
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
  std::optional<Graph> unmeasured_;  // The quantised graph, if its loss is still to be measured.
  std::optional<Verdict> verdict_;
};

}  // namespace

StatusOr<Outcome> RunStages(Checkpoint start, Stage end, const Job& job, StageRunner& stages) {
  return Compilation(std::move(start), job, stages).Run(end);
}

}  // namespace kiln
