// The compiler. It runs a graph through the stages of docs/architecture.md and gives a file that Program::Load takes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kiln/base/net_info.h"
#include "kiln/driver/options.h"
#include "kiln/ir/graph.h"
#include "kiln/ir/pass.h"

namespace kiln {

struct Artifact {
  NetInfo info;
  Bytes bytes;
  std::vector<Companion> companions;
  /// Present if the network was calibrated.
  std::optional<QuantizationReport> quantization;
};

/// The NetInfo's JSON, with the quantisation report under "quantization".
std::string ReportJson(const Artifact& artifact);

/// The multiply-accumulates of the layers that were kept in float.
int64_t FloatMacs(const QuantizationReport& report, const NetInfo& info);

/// All are optional, and are called on the compiling thread.
struct CompileHooks {
  /// The graph has reached this stage.
  std::function<void(Stage)> on_stage;
  std::function<void(size_t done, size_t total)> on_calibration;
  /// Something that the user should know, such as a default that was chosen for them.
  std::function<void(const std::string& message)> on_note;
  /// Something that is probably wrong. Without this hook it goes to on_note.
  std::function<void(const std::string& message)> on_warning;
  PassManager::Observer on_pass;

  /// See ImportOptions.
  std::function<std::optional<Tensor>(size_t index)> known_input;

  /// Calibration samples from memory, in place of CompileOptions::calibration: one tensor for each input, in the source
  /// model's layout. With a mean or deviation, an image is uint8 pixels. A sample may be asked for several times.
  size_t sample_count = 0;
  std::function<StatusOr<std::vector<Tensor>>(size_t index)> sample;
};

/// The same graph and options give the same bytes on one instruction set.
StatusOr<Artifact> Compile(Graph graph, const CompileOptions& options = {}, const CompileHooks& hooks = {});

/// Imports an ONNX or TFLite model, and compiles it.
StatusOr<Artifact> CompileModel(ByteView model, const CompileOptions& options = {}, const CompileHooks& hooks = {});

/// The same from a file. Errors name it, and weights may be in other files within its folder.
StatusOr<Artifact> CompileFile(const std::string& path, const CompileOptions& options = {},
                               const CompileHooks& hooks = {});

}  // namespace kiln
