// What a target can do about the steps around a network, whether it runs them or leaves them to its firmware.
#pragma once

#include "kiln/ir/target.h"

namespace kiln::pipeline {

/// A pass for kAdapted. It makes a detector read its heads before they are reshaped, joined or dequantised, so that
/// none of that is done for cells below the threshold.
Pass ReadHeadsAtSource();

/// A Format's write_companions: NAME_pipeline.h and .c, with the steps that a file leaves to its firmware, including
/// the carrying of state. There are no files if there are no such steps.
StatusOr<std::vector<Companion>> WriteCallerSource(const Plan& plan, const TargetSettings& settings);

/// Whether these options for the steps around a network make it a detector.
bool Detects(const OptionValues& options);

/// The one kind of head that some firmware can decode itself.
struct YoloV2Head {
  int64_t width, height, classes;
  /// A width and a height for each anchor, in cells.
  std::vector<float> anchors;

  static std::optional<YoloV2Head> Of(const OptionValues& options, std::span<const TensorInfo> inputs,
                                      std::span<const TensorInfo> outputs);
};

/// For a file that leaves detection to its caller, MicroPython that defines `detect(outputs, threshold)`. Each output
/// is a sequence of its stored values. The result lists (left, top, right, bottom, score, class, keypoints), in pixels
/// of the network's input. The text is empty if the options give no boxes.
StatusOr<std::string> WritePythonDetector(const NetInfo& info);

}  // namespace kiln::pipeline
