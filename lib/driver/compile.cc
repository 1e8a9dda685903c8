#include "kiln/driver/compile.h"

#include <filesystem>

#include "driver/pipeline.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/import/import.h"
#include "kiln/runtime/program.h"

namespace kiln {
namespace {

StatusOr<Artifact> CompileFor(const Destination& destination, Graph graph, const CompileOptions& options,
                              const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(const Machine machine, Machine::For(*destination.target));
  KILN_RETURN_IF_ERROR(Verify(graph));
  StageRunner stages(hooks, options.dump_directory);
  KILN_RETURN_IF_ERROR(stages.Run(Stage::kParsed, stages.NewPasses().Add(AddPreprocessing(options)), graph));
  CheckNormalizationUnits(options, hooks);

  std::vector<TensorInfo> inputs = InputInfo(graph);
  KILN_RETURN_IF_ERROR(DescribePreprocessing(options, inputs));
  CalibrationData calibration(std::move(inputs), options, hooks);
  const Job job{machine, *destination.format, options, calibration};
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> float_layers, ChooseFloatLayers(graph, job, hooks));
  KILN_ASSIGN_OR_RETURN(Outcome outcome, RunPipeline(std::move(graph), job, stages, float_layers));
  return std::move(outcome.artifact);
}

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
    return CompileFor(destination, std::move(graph), options, hooks);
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
