#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/ir/target.h"
#include "kiln/quantize/quantization.h"

namespace kiln {

/// real = (pixel - mean) / deviation, with one value or one for each of the model's channels. `normalize` names a usual
/// choice of both.
struct InputNormalization {
  std::vector<float> mean;
  std::vector<float> deviation;
  std::string normalize;

  bool operator==(const InputNormalization&) const = default;
};

/// docs/options.md describes each option under its key.
struct CompileOptions {
  /// With neither, the default target and its first format.
  std::string target;
  std::string format;

  /// By input name. The empty name stands for a model's only input.
  std::map<std::string, Shape> input_shapes;

  /// Tensors of the source model to give in place of its own outputs.
  std::vector<std::string> outputs;

  /// By the name of an input or output. The empty name stands for those whose layout the graph does not tell.
  std::map<std::string, Layout> layouts;

  /// As in InputNormalization, for the model's one picture.
  std::vector<float> mean;
  std::vector<float> deviation;
  std::string normalize;
  /// The same for inputs by name.
  std::map<std::string, InputNormalization> input_normalizations;
  bool bgr = false;

  /// It is remembered in the artifact, for whoever reads pictures for it.
  Fit fit;

  /// The paths of a Dataset. It turns quantisation on.
  std::vector<std::string> calibration;
  QuantizationOptions quantization;
  /// Threads for calibration, or 0 for one on each core. The result does not depend on it.
  size_t jobs = 0;

  std::string dump_directory;

  /// The options that targets declare, and those for the steps around the network.
  OptionValues target_options;
  OptionValues pipeline;

  /// Tensors of the source model to give after its outputs.
  std::vector<std::string> keep;

  /// See TargetSettings.
  bool least_memory = false;
  std::optional<int64_t> memory_limit;
  bool no_fusion = false, no_memory_sharing = false;

  /// Before kGenerated, the artifact is a stage file.
  Stage stop_after = Stage::kGenerated;

  /// The file that the result is meant for. Its suffix chooses the target and format, where they are not chosen
  /// already, and its stem names generated source.
  std::string output_name;

  /// The keys that were set from text. Even at their defaults, these win over a config file or a stage file.
  std::set<std::string, std::less<>> explicit_keys;
  /// The files that they were read from, which no output may replace.
  std::vector<std::string> config_files;

  /// See ImportOptions.
  std::map<std::string, std::vector<double>> constants;
  std::map<std::string, std::string> states;
  /// The sizes that each named dimension may have. None stands for any.
  std::map<std::string, std::vector<int64_t>> dimensions;
  /// See ImportOptions.
  std::string prototxt, signature;

  /// Sets an option from text, as the command line and the C API do. A flag takes "true" or "false". The key "config"
  /// reads a file, whose values give way to those that are set already. After an error nothing has changed.
  Status Set(std::string_view key, std::string_view value);

  /// Sets the options in the text of a config file, whose paths are relative to `directory`.
  Status SetFromJson(std::string_view text, const std::string& directory = "");
};

/// Every option that Set takes, the targets' included.
std::vector<OptionInfo> AllOptions();

/// The JSON Schema of a config file.
std::string ConfigSchema();

}  // namespace kiln
