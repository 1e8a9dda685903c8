// A compile between two stages, and the file that holds one. docs/formats.md gives the layout.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/driver/options.h"

namespace kiln {

/// All that the later stages need.
struct Checkpoint {
  Stage stage = Stage::kParsed;
  Graph graph;
  /// Only on the way to or from a file. From kOptimized on, they name the target.
  CompileOptions options;
  /// What calibration samples are read as, since a target may change the graph's inputs.
  std::vector<TensorInfo> sample_inputs;
  /// Whether there are samples. From kOptimized on, devices have been chosen on this and the next two.
  bool calibrated = false;
  bool quantizes = false;
  std::vector<std::string> float_layers;
  std::optional<QuantizationReport> quantization;
  /// From kAdapted on. See TargetSettings.
  int size_level = 0;
  /// As in PipelineInfo.
  std::string tail;
  OptionValues head_options;
};

/// Whether the bytes are a JSON object, as no model or compiled file is.
bool IsStageFile(ByteView file);

StatusOr<Bytes> WriteStageFile(const Checkpoint& checkpoint);

/// The graph has passed Verify. The paths in the file start from `folder`.
StatusOr<Checkpoint> ReadStageFile(ByteView bytes, const std::string& folder = "");

/// The options that a stage file keeps, as JSON.
std::string WriteOptions(const CompileOptions& options);
StatusOr<CompileOptions> ReadWrittenOptions(std::string_view text);

/// Each node is a step. No buffer is placed yet, so memory is the most that is live at once.
StatusOr<NetInfo> DescribeCheckpoint(const Checkpoint& checkpoint);

}  // namespace kiln
