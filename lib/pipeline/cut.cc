// Splits a network before its tail, for a machine that leaves the tail to its caller.
#include <algorithm>

#include "ir/splice.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops.h"
#include "pipeline/heads.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

Value* TensorOf(const Reading& reading, size_t head, DetPost::Part part) {
  return reading.tensors[reading.post.view(head, part).operand - DetPost::kFirstTensor];
}

std::string WordFor(DetPost::Part part, const Settings& settings, const DetPost& post) {
  const DecodeBoxes& decode = settings.decode;
  if (part == DetPost::kBox) return Formatted("%s:%d", decode.y_first ? "box-yx" : "box", decode.bins);
  if (part == DetPost::kKeypoints)
    return Formatted("keypoints:%dx%d", post.sizes[part] / decode.keypoint_size, decode.keypoint_size);
  if (part == DetPost::kObjectness) return "objectness";
  return Formatted("%sclasses:%d", post.background ? "background," : "", post.sizes[part] - post.first_class());
}

std::string ScoreOf(const DetPost& post) {
  std::vector<std::string> factors;
  const auto add = [&](const ScoreFactor& factor, const std::string& name) {
    factors.push_back(factor.function == ScoreFunction::kNone ? name
                                                              : Formatted("%s(%s)", Name(factor.function), name));
    if (factor.power != 1) factors.back() += Formatted("^%.9g", factor.power);
  };
  if (post.sizes[DetPost::kObjectness] > 0) add(post.objectness, "objectness");
  if (post.sizes[DetPost::kClasses] > 0) add(post.classes, "class");
  return Join(factors, " * ");
}

// The parts that a cell has, with those of one tensor together and in their order there.
std::vector<DetPost::Part> PartsInOrder(const DetPost& post) {
  std::vector<DetPost::Part> parts = {DetPost::kBox, DetPost::kKeypoints, DetPost::kObjectness, DetPost::kClasses};
  std::erase_if(parts, [&](DetPost::Part part) { return post.sizes[part] == 0; });
  std::ranges::sort(
      parts, {}, [&](DetPost::Part part) { return std::pair(post.view(0, part).operand, post.view(0, part).first); });
  return parts;
}

// Compares the ends of each view and not its strides, since the stride along an axis of size 1 is arbitrary.
bool ReadSameValues(const Reading& a, const Reading& b) {
  for (size_t head = 0; head < a.post.cells.size(); ++head) {
    for (const DetPost::Part part : PartsInOrder(a.post)) {
      const auto place = [&](const Reading& reading) {
        const DetPost::View view = reading.post.view(head, part);
        return std::tuple(TensorOf(reading, head, part), view.first, view.At(a.post.cells[head] - 1, 0),
                          view.At(0, a.post.sizes[part] - 1));
      };
      if (place(a) != place(b)) return false;
    }
  }
  return true;
}

StatusOr<Reading> ReadingOf(const Settings& settings, Extent image, std::span<const TensorInfo> infos,
                            std::span<Value* const> values) {
  KILN_ASSIGN_OR_RETURN(const Heads heads, FindHeads(settings, image, infos));
  Reading reading{heads.post};
  for (const size_t output : heads.outputs) reading.tensors.push_back(values[output]);
  return reading;
}

}  // namespace

StatusOr<Graph> SplitAt(Graph& graph, std::span<Value* const> values, Layout layout_of_maps) {
  const std::vector<TensorInfo> former = OutputInfo(graph);
  std::vector<Value*> results;
  for (const Node* output : graph.outputs()) results.push_back(output->input());
  KILN_ASSIGN_OR_RETURN(const Subgraph part, Outline(values, results));

  Graph tail;
  std::vector<Value*> inputs;
  while (!graph.outputs().empty()) graph.EraseOutput(*graph.outputs().back());
  for (Value* value : values) {
    std::string name = value->producer().name;  // Several nodes have it if they came from one operator.
    if (std::ranges::count(graph.outputs(), name, &Node::name) > 0) name += Formatted("#%d", graph.outputs().size());
    KILN_RETURN_IF_ERROR(graph.AddOutput(name, value, value->type().rank() == 4 ? layout_of_maps : Layout::kNone));
    KILN_ASSIGN_OR_RETURN(inputs.emplace_back(), tail.AddInput(name, value->type()));
  }
  graph.EraseDeadNodes();
  KILN_ASSIGN_OR_RETURN(results, Inline(*part, inputs, tail));
  for (size_t i = 0; i < former.size(); ++i) KILN_RETURN_IF_ERROR(tail.AddOutputLike(former[i], results[i]));
  for (Node* node : tail.order()) {
    node->device.clear();
    node->notes.clear();
  }
  return tail;
}

StatusOr<std::optional<HeadCut>> CutAtHeads(Graph& graph, const OptionValues& options) {
  KILN_ASSIGN_OR_RETURN(const Settings settings, Settings::Of(options, {}));
  KILN_ASSIGN_OR_RETURN(const Extent image, ImageSize(InputInfo(graph)));
  std::vector<Value*> outputs;
  for (const Node* output : graph.outputs()) outputs.push_back(output->input());
  KILN_ASSIGN_OR_RETURN(const Reading given, ReadingOf(settings, image, OutputInfo(graph), outputs));
  KILN_ASSIGN_OR_RETURN(const Reading direct, AtSource(given));
  const auto is_only_converted = [&](const Value* tensor) {
    return std::ranges::count(direct.tensors, tensor->producer().is<Convert>() ? tensor->producer().input() : tensor) >
           0;
  };
  if (given.tensors.size() < outputs.size() || std::ranges::all_of(given.tensors, is_only_converted))
    return std::nullopt;

  // Derives a --detect value for the new outputs from the first head. It is used only if it then finds the same
  // elements.
  std::string detect;
  std::vector<Value*> values;
  std::vector<TensorInfo> infos;
  for (size_t head = 0; head < direct.post.cells.size(); ++head) {
    for (const DetPost::Part part : PartsInOrder(direct.post)) {
      Value* tensor = TensorOf(direct, head, part);
      const bool is_new = std::ranges::count(values, tensor) == 0;
      if (head == 0) detect += (detect.empty() ? "" : is_new ? "/" : ",") + WordFor(part, settings, direct.post);
      if (!is_new) continue;
      values.push_back(tensor);
      infos.push_back({"", tensor->type(), tensor->type().rank() == 4 ? Layout::kNchw : Layout::kNone});
    }
  }
  const OptionValues head_options = {{"detect", detect}, {"score", ScoreOf(direct.post)}};
  OptionValues all = head_options;
  all.insert(options.begin(), options.end());
  const StatusOr<Settings> restated = Settings::Of(all, {});
  const StatusOr<Reading> found = restated.ok() ? ReadingOf(*restated, image, infos, values) : restated.status();
  if (!found.ok() || found->post.cells != direct.post.cells || !ReadSameValues(direct, *found)) return std::nullopt;

  // Where a tensor has values that --detect skips, the tail may need more than the heads.
  std::vector<Value*> needed;
  FindCaptures(
      outputs, [&](const Node& node) { return !node.is<Input>() && std::ranges::count(values, node.result()) == 0; },
      needed);
  if (needed.size() != values.size()) return std::nullopt;
  KILN_ASSIGN_OR_RETURN(Graph tail, SplitAt(graph, values, Layout::kNchw));
  return HeadCut{head_options, std::move(tail)};
}

}  // namespace kiln::pipeline
