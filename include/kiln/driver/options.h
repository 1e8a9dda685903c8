#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/ir/target.h"
#include "kiln/quantize/quantization.h"

namespace kiln {

/// docs/command.md describes each option under its key.
struct CompileOptions {
  /// With neither, the native target and its first format.
  std::string target;
  std::string format;

  /// By input name. The empty name stands for a model's only input.
  std::map<std::string, Shape> input_shapes;

  /// Tensors of the source model to give in place of its own outputs.
  std::vector<std::string> outputs;

  /// real = (pixel - mean) / deviation, with one value or one for each of the model's channels. `normalize` names a
  /// usual choice of both.
  std::vector<float> mean;
  std::vector<float> deviation;
  std::string normalize;
  bool bgr = false;

  /// It is remembered in the artifact, for whoever reads pictures for it.
  Fit fit;

  /// The paths of a Dataset. It turns quantisation on.
  std::vector<std::string> calibration;
  QuantizationOptions quantization;
  /// Threads for calibration, or 0 for one on each core. The result does not depend on it.
  size_t jobs = 0;

  std::string dump_directory;

  /// Options that targets declare.
  std::map<std::string, std::string, std::less<>> target_options;

  /// Sets an option from text, as the command line and the C API do. A flag takes "true" or "false".
  Status Set(std::string_view key, std::string_view value);

  /// Chooses the target and format that write files with this name's suffix, where they are not chosen already.
  Status SetFromOutputName(std::string_view path);
};

/// Every option that Set takes, the targets' included.
std::vector<OptionInfo> AllOptions();

}  // namespace kiln
