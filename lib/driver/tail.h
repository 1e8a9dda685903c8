// The tail: the end of a model that its file leaves to the caller. It is kept as a stage file, in PipelineInfo::tail.
#pragma once

#include "driver/internal.h"

namespace kiln {

/// Removes the ops that no device has, and all that follows them, if no layer with weights is among those. Otherwise
/// the text is empty, and the graph stays as it is.
StatusOr<std::string> SplitOffTail(Graph& graph, const Machine& machine, const TargetSettings& settings);

/// The same for the end of a model that picks some of its candidates, such as by non-maximum suppression. One small
/// error reorders such a list, so quantisation is judged on what comes before it.
StatusOr<std::optional<Graph>> SplitOffSelection(Graph& graph);

/// Puts a tail back on the graph whose outputs it takes, in whatever encodings they have by now.
Status AppendTail(Graph& graph, const Graph& tail);

StatusOr<std::string> WriteTail(Graph tail);

/// It takes these outputs of the file, as they are stored.
StatusOr<Graph> ReadTail(const std::string& tail, std::span<const TensorInfo> outputs);

/// NAME_tail.cpp and its header, for firmware to call after the file.
StatusOr<std::vector<Companion>> WriteTailSource(const std::string& tail, std::span<const TensorInfo> outputs,
                                                 const std::string& name);

}  // namespace kiln
