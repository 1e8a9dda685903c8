#include "kiln/driver/compile.h"

#include "driver/auto_detect.h"
#include "driver/option_table.h"
#include "driver/sizes.h"
#include "driver/stages.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/import/import.h"
#include "kiln/runtime/program.h"
#include "pipeline/pipeline.h"

namespace kiln {
namespace {

StatusOr<Artifact> Finish(Checkpoint start, const Destination& destination, const CompileOptions& options,
                          StageRunner& stages) {
  KILN_ASSIGN_OR_RETURN(const Machine machine, Machine::For(*destination.target, options.target_options));
  CalibrationData calibration(start.sample_inputs, options, stages.hooks());
  const Job job{machine, *destination.format, options, calibration};
  if (start.stage == Stage::kParsed && options.stop_after != Stage::kParsed) {
    start.calibrated = calibration.available();
    start.float_layers = options.quantization.float_layers;
  }
  KILN_ASSIGN_OR_RETURN(Artifact artifact, RunWithinLoss(std::move(start), options.stop_after, job, stages));
  if (options.stop_after == Stage::kGenerated && stages.hooks().on_stage) stages.hooks().on_stage(Stage::kGenerated);
  artifact.sources = calibration.files();
  return artifact;
}

StatusOr<Artifact> FromGraph(Graph graph, const ModelNotes& model, const Destination& destination,
                             const CompileOptions& given, const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(CompileOptions options, WithClassNames(given));
  KILN_RETURN_IF_ERROR(Verify(graph));
  KILN_ASSIGN_OR_RETURN(options, ResolveDetector(graph, std::move(options), model, hooks));
  Checkpoint parsed{.graph = std::move(graph)};
  StageRunner stages(hooks, options.dump_directory);
  KILN_RETURN_IF_ERROR(
      stages.Run(Stage::kParsed, stages.NewPasses().Add(AddPreprocessing(options, parsed.sample_inputs)), parsed));
  CheckNormalizationUnits(parsed.sample_inputs, hooks);
  // Steps that do not fit the network are refused now, rather than after calibration.
  NetInfo network{.inputs = parsed.sample_inputs, .outputs = OutputInfo(parsed.graph)};
  KILN_RETURN_IF_ERROR(pipeline::Describe(parsed.graph, {.options = options.pipeline}, {}, options.fit, network));
  return Finish(std::move(parsed), destination, options, stages);
}

// The stage file's options, overridden by `given`. It is an error to change one that a finished stage used.
StatusOr<CompileOptions> OptionsOnward(const Checkpoint& file, const CompileOptions& given, const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(CompileOptions options, WithClassNames(given));
  if (const auto detect = options.pipeline.find("detect"); detect != options.pipeline.end() &&
                                                           detect->second == pipeline::kAutomatic &&
                                                           pipeline::Detects(file.options.pipeline))
    detect->second = file.options.pipeline.at("detect");
  KILN_ASSIGN_OR_RETURN(options, Override(file.options, options));
  for (const TableOption& option : OptionTable()) {
    if (option.stage > file.stage || option.Portable(options) == option.Portable(file.options)) continue;
    const Texts used = option.get(file.options);
    return BadUsage("the graph is %s already, %s; to change that, start from an earlier stage or the model",
                    Name(file.stage),
                    used.empty() ? Formatted("without --%s", option.key)
                                 : Formatted("with --%s %s", option.key, Printable(Join(used, ", "))));
  }
  if (options.stop_after < file.stage) {
    return BadUsage("the graph is %s already, so it cannot stop after %s", Name(file.stage), Name(options.stop_after));
  }
  if (file.stage == Stage::kOptimized && file.calibrated != HasCalibration(options, hooks)) {
    return file.calibrated
               ? BadUsage("the graph was optimized to be quantised; give --calibration")
               : BadUsage("the graph was optimized without --calibration; start from an earlier stage or the model");
  }
  return options;
}

StatusOr<Artifact> FromStageFile(ByteView file, const std::string& directory, const CompileOptions& given,
                                 const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(Checkpoint start, ReadStageFile(file, directory));
  KILN_ASSIGN_OR_RETURN(const CompileOptions options, OptionsOnward(start, given, hooks));
  const bool is_parsed = start.stage == Stage::kParsed;
  const StatusOr<Destination> destination =
      ChooseDestination(options, is_parsed ? HasCalibration(options, hooks) : start.calibrated);
  if (!destination.ok()) {
    if (is_parsed) return destination.status();
    return WithContext(destination.status(), Formatted("%s for --target %s", Name(start.stage), options.target));
  }
  StageRunner stages(hooks, options.dump_directory);
  return Finish(std::move(start), *destination, options, stages);
}

// Adds the files that the options name, and `others`, to what the artifact was made from.
StatusOr<Artifact> WithSources(StatusOr<Artifact> artifact, const CompileOptions& options,
                               std::span<const std::string> others) {
  if (!artifact.ok()) return artifact;
  std::vector<std::string>& sources = artifact->sources;
  sources.insert(sources.end(), others.begin(), others.end());
  sources.insert(sources.end(), options.config_files.begin(), options.config_files.end());
  if (const auto file = options.pipeline.find("class-file"); file != options.pipeline.end()) {
    sources.push_back(file->second);
  }
  return artifact;
}

// `path` is empty for bytes from memory.
StatusOr<Artifact> FromBytes(const MappedFile& file, const std::string& path, const CompileOptions& options,
                             const CompileHooks& hooks) {
  KILN_ASSIGN_OR_RETURN(const std::filesystem::path folder, path.empty() ? std::filesystem::path() : FolderOf(path));
  std::vector<std::string> sources;
  const auto named = [&](StatusOr<Artifact> result) {
    if (!path.empty()) sources.push_back(path);
    result = WithSources(std::move(result), options, sources);
    return path.empty() ? std::move(result) : WithContext(std::move(result), Printable(path));
  };
  if (file.bytes.size() >= kMaxFileBytes)
    return named(TooLarge("the file is over the limit of 2 GiB; save the model's weights as external data"));
  if (IsStageFile(file.bytes)) return named(FromStageFile(file.bytes, Utf8(folder), options, hooks));
  KILN_ASSIGN_OR_RETURN(const Destination destination, ChooseDestination(options, HasCalibration(options, hooks)));
  if (Program::Recognizes(file.bytes))
    return named(Invalid("this is already a compiled network; give the model that it was made from"));

  const StatusOr<ModelImporter> import = OpenModel(file);
  if (!import.ok()) return named(import.status());
  const SourceModel model{file, *import, path, [&](const std::string& data) { sources.push_back(data); }};
  return named((HasSizesThatVary(options) ? CompileAllSizes : CompileOneSize)(model, destination, options, hooks));
}

}  // namespace

StatusOr<Artifact> CompileOneSize(const SourceModel& model, const Destination& destination,
                                  const CompileOptions& options, const CompileHooks& hooks) {
  ModelNotes notes;
  const auto keep_in = [](auto& map) {
    return [&map](const std::string& key, const std::string& text) { map[key] = text; };
  };
  ImportOptions import{.input_shapes = options.input_shapes,
                       .outputs = options.outputs,
                       .path = model.path,
                       .known_input = hooks.known_input,
                       .on_note = [&](const std::string& message) { Note(hooks, message); },
                       .kept = options.keep,
                       .on_data_file = model.on_data_file,
                       .constants = options.constants,
                       .states = options.states,
                       .on_metadata = keep_in(notes.metadata),
                       .on_tensor_name = keep_in(notes.tensor_of_node),
                       .on_dimension = model.on_dimension,
                       .prototxt = options.prototxt,
                       .signature = options.signature};
  for (const auto& [name, layout] : options.layouts) import.used_names.insert(name);
  for (const auto& [name, normalization] : options.input_normalizations) import.used_names.insert(name);
  for (const auto& [name, sizes] : options.dimensions) {
    if (sizes.size() == 1) import.dimensions[name] = sizes[0];
  }
  KILN_ASSIGN_OR_RETURN(Graph graph, model.import(import));
  return FromGraph(std::move(graph), notes, destination, options, hooks);
}

StatusOr<Artifact> Compile(Graph graph, const CompileOptions& options, const CompileHooks& hooks) {
  return Cancellable(hooks.is_cancelled, [&]() -> StatusOr<Artifact> {
    KILN_ASSIGN_OR_RETURN(const Destination destination, ChooseDestination(options, HasCalibration(options, hooks)));
    return WithSources(FromGraph(std::move(graph), {}, destination, options, hooks), options, {});
  });
}

StatusOr<Artifact> CompileModel(ByteView model, const CompileOptions& options, const CompileHooks& hooks) {
  return Cancellable(hooks.is_cancelled, [&] { return FromBytes({model, nullptr}, "", options, hooks); });
}

StatusOr<Artifact> CompileFile(const std::string& path, const CompileOptions& options, const CompileHooks& hooks) {
  return Cancellable(hooks.is_cancelled, [&]() -> StatusOr<Artifact> {
    KILN_ASSIGN_OR_RETURN(const MappedFile model, MapFile(path));
    return FromBytes(model, path, options, hooks);
  });
}

}  // namespace kiln
