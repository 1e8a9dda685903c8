#include "quantize/pixels.h"

#include <algorithm>
#include <cmath>

#include "kiln/ir/ops.h"
#include "quantize/channel_classes.h"
#include "quantize/channel_map.h"

namespace kiln {
namespace {

NodeRef<Normalize> NormalizedPixels(const Value* value) {
  const NodeRef<Normalize> normalize = Producer<Normalize>(value);
  const TensorType pixels{DType::kUInt8, value->shape(), Quantization::PerTensor(1, 0)};
  return normalize && normalize.input()->type() == pixels && !value->type().quantization ? normalize
                                                                                         : NodeRef<Normalize>();
}

// One number for each index of `axis`, repeated over `shape`.
Tensor BroadcastAlong(const std::vector<float>& numbers, const Shape& shape, int64_t axis) {
  Shape strides(shape.size(), 0);
  strides[axis] = 1;
  return ReadStrided(Tensor::Of({std::ssize(numbers)}, numbers), shape, strides);
}

// The reverse, if the tensor varies along no other axis.
std::optional<std::vector<float>> ValuesAlong(const Tensor& tensor, int64_t axis) {
  const Tensor line = ReadStrided(tensor, {tensor.shape()[axis]}, {Strides(tensor.shape())[axis]});
  const std::vector numbers(line.values<float>().begin(), line.values<float>().end());
  return BroadcastAlong(numbers, tensor.shape(), axis) == tensor ? std::optional(numbers) : std::nullopt;
}

// move(normalize(a), normalize(b)) => normalize(move(a, b)), which carries it through a transpose or YOLO's focus.
Match SinkNormalize(Node& move, Rewriter& rewriter) {
  const auto is_pixels = [](const Value* value) { return static_cast<bool>(NormalizedPixels(value)); };
  if (!move.op().info().moves_data || move.is<Pad>() || move.result()->type().element_count() == 0)
    return NoMatch("not a plain move");
  if (!std::ranges::all_of(move.inputs(), is_pixels)) return NoMatch("an operand is not normalised pixels");
  std::vector<Value*> pixels;
  std::vector<Tensor> means;
  std::vector<Tensor> deviations;
  for (const Value* input : move.inputs()) {
    const NodeRef<Normalize> normalize = NormalizedPixels(input);
    pixels.push_back(normalize.input());
    means.push_back(BroadcastAlong(normalize->mean, input->shape(), normalize->axis));
    deviations.push_back(BroadcastAlong(normalize->deviation, input->shape(), normalize->axis));
  }
  const std::array real = {move.result()->type().Real()};
  KILN_ASSIGN_OR_RETURN(means, move.op().Evaluate(means, real));
  KILN_ASSIGN_OR_RETURN(deviations, move.op().Evaluate(deviations, real));
  for (int64_t axis = 0; axis < real[0].rank(); ++axis) {
    const std::optional<std::vector<float>> mean = ValuesAlong(means[0], axis);
    const std::optional<std::vector<float>> deviation = ValuesAlong(deviations[0], axis);
    if (!mean || !deviation) continue;
    return rewriter.Replace(move, rewriter.Rebuild(move.input()->producer(), Normalize{axis, *mean, *deviation},
                                                   {rewriter.Rebuild(move, move.op(), pixels)}));
  }
  return NoMatch("the channels no longer lie along one axis");
}

// Turns the window's padding along axis 2 or 3 into an explicit border of the feature map, with a level for each
// channel.
StatusOr<Value*> Bordered(Value* map, int64_t axis, WindowAxis& window, const std::vector<float>& levels,
                          Rewriter& rewriter) {
  const auto border = [&](int64_t& pad) {
    Shape shape = map->shape();
    shape[axis] = std::exchange(pad, 0);
    return rewriter.Constant(Quantize(BroadcastAlong(levels, shape, 1), map->type().WithShape(shape)));
  };
  return rewriter.Add(Concat{axis}, {border(window.pad_before), map, border(window.pad_after)});
}

// conv((pixel - mean) / deviation, w, b) => conv(pixel - zero point, w / deviation, b - Σ w (mean - zero point) /
// deviation). Padding must read as the mean, and gets the nearest pixel value. If that is the same for all channels it
// is the zero point, and otherwise a border.
Match FoldNormalize(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const NodeRef<Normalize> normalize = NormalizedPixels(conv.input());
  if (!normalize || !HasScalableWeights(conv)) return NoMatch("not normalised pixels and float weights");
  if (conv.weights()->constant()->size() == 0) return NoMatch("there are no weights");
  const Shape& shape = conv.input()->shape();
  const auto mean = ValuesAlong(BroadcastAlong(normalize->mean, shape, normalize->axis), 1);
  const auto deviation = ValuesAlong(BroadcastAlong(normalize->deviation, shape, normalize->axis), 1);
  if (!mean || !deviation) return NoMatch("it does not run along the channels");
  std::vector<float> levels = *mean;
  for (float& level : levels) level = std::nearbyint(level);
  const auto [lowest, highest] = std::ranges::minmax(levels);
  if (lowest < 0 || highest > 255) return NoMatch("the mean is not a pixel value");

  Conv2D folded = *conv;
  const float zero_point = lowest == highest ? lowest : 0;
  const Quantization centred = Quantization::PerTensor(1.0F, static_cast<int32_t>(zero_point));
  KILN_ASSIGN_OR_RETURN(Value* map, rewriter.Add(Reinterpret{{DType::kUInt8, shape, centred}}, {normalize.input()}));
  if (lowest != highest) {
    KILN_ASSIGN_OR_RETURN(map, Bordered(map, 2, folded.window.y, levels, rewriter));
    KILN_ASSIGN_OR_RETURN(map, Bordered(map, 3, folded.window.x, levels, rewriter));
  }

  ChannelMap pixels{*deviation};
  for (size_t c = 0; c < mean->size(); ++c) pixels.centres.push_back((zero_point - (*mean)[c]) / (*deviation)[c]);
  const auto [weights, bias] = FoldChannelMaps(conv, pixels, ChannelMap::Identity(conv.result()->shape()[1]));
  return rewriter.Replace(conv,
                          rewriter.Rebuild(conv, folded, {map, rewriter.Constant(weights), rewriter.Constant(bias)}));
}

Status FoldIntoReaders(Graph& graph, const Machine& machine, const NodePredicate& will_quantize) {
  // An edit erases only its node and nodes before it, so the rest of the list stays valid.
  for (Node* node : graph.Snapshot()) {
    if (!NeedsDevice(*node) || !NormalizedPixels(node->input())) continue;
    const Node& normalize = node->input()->producer();
    if (normalize.device != node->device || machine.converter(normalize)->precision != Precision::kFloat) continue;
    if (!will_quantize(*node) || machine.converter(*node)->precision == Precision::kFloat) continue;
    if (machine.converter(node->device, Reinterpret::kInfo.name) == nullptr) continue;
    Rewriter rewriter(graph, *node);
    KILN_RETURN_IF_ERROR(node->is<Conv2D>() ? FoldNormalize(NodeRef<Conv2D>(*node), rewriter).status
                                            : SinkNormalize(*node, rewriter).status);
  }
  return OkStatus();
}

}  // namespace

Pass ReadPixelsDirectly(const Machine& machine, NodePredicate will_quantize) {
  return {"read-pixels-directly",
          [&machine, will = std::move(will_quantize)](Graph& graph) { return FoldIntoReaders(graph, machine, will); }};
}

}  // namespace kiln
