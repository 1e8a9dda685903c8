// The steps around a network: from a camera's frame to its input, and from its outputs to detections.
#pragma once

#include "kiln/pipeline/for_targets.h"
#include "kiln/pipeline/info.h"
#include "pipeline/settings.h"

namespace kiln::pipeline {

/// The name of the node that permutes an input's channels.
inline constexpr std::string_view kSwapOrder = "swap_order";

/// The two ends of a pipeline, as graphs of their own.
struct Ends {
  static StatusOr<Ends> For(const Settings& settings, std::span<const TensorInfo> inputs,
                            std::span<const TensorInfo> outputs);

  /// Takes the network's inputs, with the frame in place of the image, and then any of its own. It gives the network's.
  Graph front;
  /// Takes the network's outputs, and then any inputs of its own. It gives the detections, and then the outputs that
  /// are not heads.
  Graph back;
};

/// Whether a device of the machine has the ops of the ends.
bool RunsOn(const Machine& machine);

/// Puts the network between its ends. If the settings ask for no steps, the graph stays as it is.
Status Surround(Graph& graph, const Settings& settings);

/// CutAtHeads ends the graph at the tensors that a detector's heads are only copied or dequantised from, if there are
/// such tensors and `--detect` can describe them. It gives PipelineInfo::head_options, and the tail that it removed.
struct HeadCut {
  OptionValues head_options;
  Graph tail;
};
StatusOr<std::optional<HeadCut>> CutAtHeads(Graph& graph, const OptionValues& options);

/// Makes `values` the graph's only outputs, and gives the graph that makes the former outputs from them.
StatusOr<Graph> SplitAt(Graph& graph, std::span<Value* const> values, Layout layout_of_maps);

/// Adds the frame, the inputs' defaults and the pipeline's steps to the graph's NetInfo. Steps that the graph lacks are
/// the caller's. The inputs' `fit` and `normalization` must be filled in already. `described` brings the options, and
/// the tail with its steps if there is one. `tensors` are as in PipelineInfo::Detector.
Status Describe(const Graph& graph, PipelineInfo described, std::vector<std::string> tensors, const Fit& fit,
                NetInfo& info);

/// The same for the inputs of a graph that has the pipeline's ops.
void DescribeInputs(const Graph& graph, const Settings& settings, std::span<TensorInfo> inputs);

/// The settings that Describe recorded, for a network that leaves steps to its caller.
StatusOr<Settings> SettingsOf(const NetInfo& info);

/// The first node with this op, or a null reference.
template <OpDefinition T>
NodeRef<T> Find(const Graph& graph) {
  for (Node* node : graph.order()) {
    if (node->is<T>()) return NodeRef<T>(*node);
  }
  return {};
}

}  // namespace kiln::pipeline
