// Puts a network between the ends of a pipeline.
#include "ir/splice.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

// Copies a whole graph. Its first inputs are `values`, and the rest become inputs of `to`.
StatusOr<std::vector<Value*>> Append(const Graph& part, std::vector<Value*> values, Graph& to) {
  const std::vector<TensorInfo> inputs = InputInfo(part);
  for (const TensorInfo& input : std::span(inputs).subspan(values.size())) {
    KILN_ASSIGN_OR_RETURN(values.emplace_back(), to.AddInput(input.name, input.type, input.layout));
  }
  return Inline(part, values, to);
}

}  // namespace

bool RunsOn(const Machine& machine) { return machine.Knows(DetPost::kInfo.name); }

Status Surround(Graph& graph, const Settings& settings) {
  if (!settings.takes_frames() && !settings.detects()) return OkStatus();
  KILN_ASSIGN_OR_RETURN(const Ends ends, Ends::For(settings, InputInfo(graph), OutputInfo(graph)));

  Graph whole;
  KILN_ASSIGN_OR_RETURN(std::vector<Value*> values, Append(ends.front, {}, whole));
  KILN_ASSIGN_OR_RETURN(values, Append(graph, values, whole));
  KILN_ASSIGN_OR_RETURN(values, Append(ends.back, values, whole));
  for (auto value = values.begin(); const TensorInfo& output : OutputInfo(ends.back))
    KILN_RETURN_IF_ERROR(whole.AddOutputLike(output, *value++));
  graph = std::move(whole);
  return OkStatus();
}

}  // namespace kiln::pipeline
