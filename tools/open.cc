#include "open.h"

#include <algorithm>

#include "console.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/npy.h"
#include "kiln/pipeline/info.h"
#include "sizes.h"

namespace kiln::cli {
namespace {

// The array that `kiln run` is about to give as an input. Usually only its shape is wanted, and it may be a stack of
// gigabytes, so the values are deferred. If they cannot be read, the run reports that.
std::optional<Tensor> GivenArray(const Arguments& arguments, size_t index) {
  if (index >= arguments.inputs.size()) return std::nullopt;
  const std::string& path = arguments.inputs[index];
  const StatusOr<TensorType> type = ReadNpyType(path);
  if (!type.ok()) return std::nullopt;
  return Tensor::Deferred(*type, Fingerprint(AsBytes(path)), [path, expected = *type] {
    const StatusOr<Tensor> array = ReadNpy(path);
    return array.ok() && array->type() == expected ? *array : Tensor(expected);
  });
}

bool OnlyChoosesSizes(const Arguments& arguments, const NetInfo& info) {
  const CompileOptions& options = arguments.options;
  return options.explicit_keys.size() == 1 && !options.dimensions.empty() && !info.dimensions.empty();
}

StatusOr<Program> CompileToRun(const Arguments& arguments, std::vector<std::string>* sources) {
  CompileHooks hooks{.on_diagnostic = PrintDiagnostic};
  if (!arguments.inputs.empty()) hooks.known_input = [&](size_t index) { return GivenArray(arguments, index); };
  KILN_ASSIGN_OR_RETURN(const Artifact artifact, CompileFile(arguments.file, arguments.options, hooks));
  if (sources != nullptr) *sources = artifact.sources;
  KILN_ASSIGN_OR_RETURN(const Program program, Program::Load(artifact.bytes, arguments.load));
  return WithSizesOfRun(program, arguments);
}

}  // namespace

StatusOr<Program> OpenProgram(const Arguments& arguments, std::vector<std::string>* sources) {
  if (sources != nullptr) *sources = {arguments.file};
  KILN_ASSIGN_OR_RETURN(const MappedFile file, MapFile(arguments.file));
  if (Program::Recognizes(file.bytes)) {
    LoadOptions in_place = arguments.load;
    in_place.owner = file.owner;
    KILN_ASSIGN_OR_RETURN(Program program, WithContext(Program::Load(file.bytes, in_place), Printable(arguments.file)));
    if (arguments.has_options && program.info().stage != Name(Stage::kGenerated))
      return CompileToRun(arguments, sources);
    if (arguments.has_options && !OnlyChoosesSizes(arguments, program.info()))
      return BadUsage("%s is compiled already, so options for compiling cannot apply", Printable(arguments.file));
    for (const std::string& warning : program.info().warnings)
      absl::FPrintF(stderr, "warning: %s\n", Printable(warning));
    if (arguments.has_options) KILN_RETURN_IF_ERROR(CheckSizesVary(arguments, program.info()));
    return WithSizesOfRun(program, arguments);
  }
  return CompileToRun(arguments, sources);
}

void AdoptPreprocessing(const NetInfo& other, CompileOptions& options) {
  const bool normalizes = !options.normalize.empty() || !options.mean.empty() || !options.deviation.empty() ||
                          !options.input_normalizations.empty() || options.bgr;
  for (const TensorInfo& input : other.inputs) {
    if (options.fit == Fit{}) options.fit = input.fit;
    const auto& [mean, deviation, bgr] = input.normalization;
    if (normalizes || input.normalization == Normalization{}) continue;
    options.bgr |= bgr;
    // Another export of the network may call its only picture something else.
    const auto maps = other.inputs.size() - std::ranges::count(other.inputs, Layout::kNone, &TensorInfo::layout);
    if (maps == 1 && (input.channels() == 1 || input.channels() == 3)) {
      std::tie(options.mean, options.deviation) = std::tie(mean, deviation);
    } else {
      options.input_normalizations[input.name] = {mean, deviation};
    }
  }
}

Arguments ArgumentsOfReference(const Arguments& arguments, const NetInfo& subject) {
  const CompileOptions& given = arguments.options;
  Arguments reference{.file = arguments.reference,
                      .options = {.input_shapes = given.input_shapes,
                                  .outputs = given.outputs,
                                  .layouts = given.layouts,
                                  .mean = given.mean,
                                  .deviation = given.deviation,
                                  .normalize = given.normalize,
                                  .input_normalizations = given.input_normalizations,
                                  .bgr = given.bgr,
                                  .constants = given.constants,
                                  .states = given.states,
                                  .dimensions = given.dimensions}};
  AdoptPreprocessing(subject, reference.options);
  for (const Dimension& dimension : subject.dimensions) reference.options.dimensions[dimension.name] = {dimension.size};
  const std::optional<PipelineInfo::Detector> detector = PipelineInfo::Of(subject).value_or(PipelineInfo()).detector;
  if (detector && given.outputs.empty()) reference.options.outputs = detector->tensors;
  return reference;
}

}  // namespace kiln::cli
