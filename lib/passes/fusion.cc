// Patterns that merge a node into the convolution, dense layer or arithmetic beside it.
#include <algorithm>
#include <cmath>

#include "kiln/ir/converter.h"
#include "kiln/ir/ops.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

// clamp(op(x)) => op(x) with a narrower clamp of its own.
template <class T, Range T::* kClamp>
Match FuseClampInto(NodeRef<Clamp> clamp, Rewriter& rewriter) {
  const NodeRef<T> producer = FusibleProducer<T>(clamp.input());
  if (!producer) return NoMatch("the operand comes from another op, or has other users");
  T fused = *producer;
  fused.*kClamp = (fused.*kClamp).Then(clamp->range);
  return rewriter.Replace(clamp, rewriter.Rebuild(producer, fused, producer.node().inputs()));
}

// x * scale + shift, with one pair for each channel.
struct ChannelAffine {
  std::vector<float> scale, shift;
};

// What `binary` does to its operand number `side`, if the other is a finite constant that varies only along axis 1.
std::optional<ChannelAffine> AsChannelAffine(NodeRef<Binary> binary, size_t side) {
  const Tensor* constant = binary.input(1 - side)->constant();
  const Shape& shape = binary.input(side)->shape();
  if (constant == nullptr || shape != binary.result()->shape()) return std::nullopt;
  if (constant->size() != constant->shape()[1]) return std::nullopt;

  const Tensor real = Dequantize(*constant);
  ChannelAffine affine{std::vector<float>(shape[1], 1), std::vector<float>(shape[1], 0)};
  for (int64_t c = 0; c < shape[1]; ++c) {
    const float k = real.values<float>()[c % real.size()];
    if (binary->kind == Binary::Kind::kAdd) {
      affine.shift[c] = k;
    } else if (binary->kind == Binary::Kind::kSub) {
      affine.scale[c] = side == 0 ? 1 : -1;
      affine.shift[c] = side == 0 ? -k : k;
    } else if (binary->kind == Binary::Kind::kMul) {
      affine.scale[c] = k;
    } else if (binary->kind == Binary::Kind::kDiv && side == 0) {
      affine.scale[c] = 1 / k;
    } else {
      return std::nullopt;
    }
    if (!std::isfinite(affine.scale[c]) || !std::isfinite(affine.shift[c])) return std::nullopt;
  }
  return affine;
}

bool HasFloatWeights(const Node& layer) { return HasConstantWeights(layer) && !layer.input(1)->type().quantization; }

// layer(x, w, b) * s + t => layer(x, w * s, b * s + t). A batch norm is imported as such a multiply and add.
template <class T, size_t kSide>
Match FoldAffineInto(NodeRef<Binary> binary, Rewriter& rewriter) {
  const NodeRef<T> layer = FusibleProducer<T>(binary.input(kSide));
  if (!layer) return NoMatch("the operand comes from another op, or has other users");
  if (!layer->clamp.is_everything()) return NoMatch("an activation lies in between");
  if (!HasFloatWeights(layer)) return NoMatch("the weights are not float constants");
  const std::optional<ChannelAffine> affine = AsChannelAffine(binary, kSide);
  if (!affine) return NoMatch("not a scale or shift for each channel");

  const Tensor& weights = *layer.weights()->constant();
  const Tensor bias = Dequantize(*layer.bias()->constant());
  Tensor new_weights(weights.type());
  Tensor new_bias(bias.type());
  const int64_t per_channel = weights.size() / bias.size();
  for (int64_t c = 0; c < bias.size(); ++c) {
    std::ranges::transform(weights.values<float>().subspan(c * per_channel, per_channel),
                           &new_weights.mutable_values<float>()[c * per_channel],
                           [&](float weight) { return weight * affine->scale[c]; });
    new_bias.mutable_values<float>()[c] = bias.values<float>()[c] * affine->scale[c] + affine->shift[c];
  }
  T fused = *layer;
  fused.clamp = binary->clamp;
  const Operands operands = {layer.input(), rewriter.Constant(new_weights), rewriter.Constant(new_bias)};
  return rewriter.Replace(binary, rewriter.Rebuild(layer, fused, operands));
}

// conv(pad(x)) => conv(x) with wider padding. Pools are left alone, since their own padding does not count as zeros.
Match FoldPadIntoConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const NodeRef<Pad> pad = Producer<Pad>(conv.input());
  if (!pad) return NoMatch("the input is not a pad");
  if (pad->value != 0) return NoMatch("the fill value is not zero");
  if (pad.input()->type().quantization != pad.result()->type().quantization) return NoMatch("the pad also rounds");
  if (pad->before[0] + pad->after[0] + pad->before[1] + pad->after[1] != 0)
    return NoMatch("batch or channels are padded");

  Conv2D widened = *conv;
  widened.window.y.pad_before += pad->before[2];
  widened.window.y.pad_after += pad->after[2];
  widened.window.x.pad_before += pad->before[3];
  widened.window.x.pad_after += pad->after[3];
  return rewriter.Replace(conv, rewriter.Rebuild(conv, widened, {pad.input(), conv.weights(), conv.bias()}));
}

// conv(reverse_channels(x), w) => conv(x, reverse_input_channels(w)), which makes RGB to BGR free.
Match FoldChannelReversalIntoConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const NodeRef<Slice> slice = Producer<Slice>(conv.input());
  if (!slice || slice.input()->type() != slice.result()->type() || *slice != Slice::Reversing(slice->shape, 1)) {
    return NoMatch("the input's channels are not reversed");
  }
  if (conv->groups != 1 || !HasFloatWeights(conv)) return NoMatch("the weights are grouped or not float constants");
  const StatusOr<Value*> weights = rewriter.Add(Slice::Reversing(conv.weights()->shape(), 1), {conv.weights()});
  return rewriter.Replace(conv, rewriter.Rebuild(conv, *conv, {slice.input(), weights, conv.bias()}));
}

}  // namespace

std::vector<Pattern> FusionPatterns() {
  return {FuseClampInto<Conv2D, &Conv2D::clamp>,
          FuseClampInto<Dense, &Dense::clamp>,
          FuseClampInto<Binary, &Binary::clamp>,
          FuseClampInto<Clamp, &Clamp::range>,
          FoldAffineInto<Conv2D, 0>,
          FoldAffineInto<Conv2D, 1>,
          FoldAffineInto<Dense, 0>,
          FoldAffineInto<Dense, 1>,
          FoldPadIntoConv,
          FoldChannelReversalIntoConv};
}

}  // namespace kiln
