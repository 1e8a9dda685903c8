// The compiler. It runs a graph through the stages of docs/architecture.md and gives a file that Program::Load takes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/base/diagnostic.h"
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
  /// What the format wrote, for reports. Null for a stage file.
  std::shared_ptr<const Plan> plan;
  /// The files that it was made from, which WriteArtifact will not replace.
  std::vector<std::string> sources;
};

/// Writes the artifact to `path`, its companions beside it, and any further files. After a failure none is written.
Status WriteArtifact(const Artifact& artifact, const std::string& path,
                     std::span<const std::pair<std::string, ByteView>> further = {});

/// Where a companion of the file `path` goes.
std::string CompanionPath(const std::string& path, const Companion& companion);

/// All are optional, and are called on the compiling thread.
struct CompileHooks {
  /// The graph has reached this stage.
  std::function<void(Stage)> on_stage;
  std::function<void(size_t done, size_t total)> on_calibration;
  /// Notes and warnings. Errors are in the result, and the reasons for fallbacks in StepInfo::notes.
  std::function<void(const Diagnostic&)> on_diagnostic;
  /// Polled often. Once it is true, the compile gives a Cancelled error.
  std::function<bool()> is_cancelled;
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

/// Imports an ONNX, TFLite or Caffe model and compiles it, or takes a stage file onward. A stage file brings its own
/// options, and `options` may change only those that no stage has used yet.
StatusOr<Artifact> CompileModel(ByteView model, const CompileOptions& options = {}, const CompileHooks& hooks = {});

/// The same from a file. Errors name it, and weights may be in other files within its folder.
StatusOr<Artifact> CompileFile(const std::string& path, const CompileOptions& options = {},
                               const CompileHooks& hooks = {});

}  // namespace kiln
