#include "kiln/driver/compile.h"

#include <algorithm>
#include <filesystem>

#include "driver/internal.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/import/import.h"
#include "kiln/ir/print.h"
#include "kiln/passes/passes.h"
#include "kiln/runtime/program.h"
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

class Pipeline {
 public:
  Pipeline(Graph graph, Machine machine, const Format& format, const CompileOptions& options, const CompileHooks& hooks)
      : graph_(std::move(graph)),
        machine_(std::move(machine)),
        format_(format),
        settings_{std::string(format.name), options.target_options},
        options_(options),
        hooks_(hooks) {}

  StatusOr<Artifact> Run() {
    KILN_RETURN_IF_ERROR(Verify(graph_));
    KILN_RETURN_IF_ERROR(RunStage(Stage::kParsed, NewPasses().Add(AddPreprocessing(options_))));
    CheckNormalizationUnits(options_, hooks_);
    std::vector<TensorInfo> parsed_inputs = InputInfo(graph_);
    KILN_RETURN_IF_ERROR(DescribePreprocessing(options_, parsed_inputs));

    const std::optional<QuantizationScheme>& scheme = machine_.target().quantization;
    const bool quantize = scheme && HasCalibration(options_, hooks_);
    if (scheme && !quantize && hooks_.on_note) {
      hooks_.on_note("without --calibration the network stays float, and devices that need integers stay idle");
    }
    settings_.will_quantize = [quantize](const Node&) { return quantize; };
    KILN_RETURN_IF_ERROR(RunStage(Stage::kOptimized, OptimizationPasses()));
    if (scheme && quantize) {
      KILN_ASSIGN_OR_RETURN(Calibration calibration,
                            OpenCalibration(parsed_inputs, InputInfo(graph_), options_, hooks_));
      KILN_RETURN_IF_ERROR(
          RunStage(Stage::kQuantized, NewPasses().Add(QuantizeGraph(machine_, *scheme, std::move(calibration)))));
    }
    KILN_RETURN_IF_ERROR(RunStage(Stage::kAdapted, AdaptationPasses()));
    return Generate();
  }

 private:
  PassManager NewPasses() {
    return PassManager([this](const Pass& pass, const Graph& graph, std::chrono::nanoseconds time) {
      if (hooks_.on_pass) hooks_.on_pass(pass, graph, time);
      if (!options_.dump_directory.empty()) dump_status_.Update(Dump(pass, graph));
    });
  }

  Status Dump(const Pass& pass, const Graph& graph) {
    std::error_code reported_by_write;
    std::filesystem::create_directories(options_.dump_directory, reported_by_write);
    const std::string stem = StrFormat("%s/%02d-%s", options_.dump_directory, dumps_++, pass.name);
    KILN_RETURN_IF_ERROR(WriteFile(stem + ".txt", AsBytes(ToText(graph))));
    return WriteFile(stem + ".dot", AsBytes(ToGraphviz(graph)));
  }

  void AddTargetPasses(Stage stage, PassManager& passes) const {
    for (const Target* target : machine_.targets()) {
      if (target->add_passes) target->add_passes(stage, settings_, passes);
    }
  }

  PassManager OptimizationPasses() {
    PassManager passes = NewPasses().Add(Optimize());
    AddTargetPasses(Stage::kOptimized, passes);
    return passes.Add(EliminateDeadCode()).Add(AssignDevices(machine_, settings_.will_quantize));
  }

  PassManager AdaptationPasses() {
    PassManager passes = NewPasses().Add(IsolateFloatNodes(machine_)).Add(FoldConstants()).Add(LowerNodes(machine_));
    AddTargetPasses(Stage::kAdapted, passes);
    // The second assignment is for the nodes that were added since the first.
    return passes.Add(FoldConstants()).Add(AssignDevices(machine_)).Add(InsertCopies(machine_));
  }

  Status RunStage(Stage stage, const PassManager& passes) {
    KILN_RETURN_IF_ERROR(passes.Run(graph_));
    KILN_RETURN_IF_ERROR(dump_status_);
    if (hooks_.on_stage) hooks_.on_stage(stage);
    return OkStatus();
  }

  StatusOr<Artifact> Generate() {
    KILN_ASSIGN_OR_RETURN(Plan plan, GeneratePlan(graph_, machine_));
    KILN_RETURN_IF_ERROR(DescribePreprocessing(options_, plan.info.inputs));
    plan.info.format = format_.name;
    plan.info.bits = NarrowestWeights(graph_);
    KILN_ASSIGN_OR_RETURN(Bytes bytes, format_.write(plan, settings_));
    if (hooks_.on_stage) hooks_.on_stage(Stage::kGenerated);
    return Artifact{std::move(plan.info), std::move(bytes)};
  }

  Graph graph_;
  Machine machine_;
  const Format& format_;
  TargetSettings settings_;
  const CompileOptions& options_;
  const CompileHooks& hooks_;
  int dumps_ = 0;
  Status dump_status_;
};

StatusOr<Artifact> ImportAndCompile(ByteView model, const std::string& directory, const CompileOptions& options,
                                    const CompileHooks& hooks) {
  if (Program::Recognizes(model)) return Invalid("this is already a compiled network; give the ONNX or TFLite model");
  KILN_ASSIGN_OR_RETURN(Graph graph, ImportModel(model, {options.input_shapes, options.outputs, directory,
                                                         hooks.known_input, hooks.on_note}));
  return Compile(std::move(graph), options, hooks);
}

}  // namespace

StatusOr<Artifact> Compile(Graph graph, const CompileOptions& options, const CompileHooks& hooks) {
  return Guarded([&]() -> StatusOr<Artifact> {
    KILN_ASSIGN_OR_RETURN(const Destination destination, ChooseDestination(options, hooks));
    KILN_ASSIGN_OR_RETURN(Machine machine, Machine::For(*destination.target));
    return Pipeline(std::move(graph), std::move(machine), *destination.format, options, hooks).Run();
  });
}

StatusOr<Artifact> CompileModel(ByteView model, const CompileOptions& options, const CompileHooks& hooks) {
  return Guarded([&]() -> StatusOr<Artifact> {
    KILN_RETURN_IF_ERROR(ChooseDestination(options, hooks).status());
    return ImportAndCompile(model, "", options, hooks);
  });
}

StatusOr<Artifact> CompileFile(const std::string& path, const CompileOptions& options, const CompileHooks& hooks) {
  return Guarded([&]() -> StatusOr<Artifact> {
    KILN_RETURN_IF_ERROR(ChooseDestination(options, hooks).status());
    KILN_ASSIGN_OR_RETURN(const Bytes model, ReadFile(path));
    return WithContext(ImportAndCompile(model, std::filesystem::absolute(path).parent_path(), options, hooks),
                       Printable(path));
  });
}

}  // namespace kiln
