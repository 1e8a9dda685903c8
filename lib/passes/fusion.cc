// Patterns that merge a node into the convolution, dense layer or arithmetic beside it.
#include <algorithm>
#include <cmath>
#include <numeric>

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
  if (constant == nullptr || shape != binary.result()->shape() || !IsRealValued(binary)) return std::nullopt;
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

float LargestMagnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

// A dense layer's narrow weights do not count: folding into them would widen them for good, and save little.
bool HasFloatWeights(const Node& layer) {
  return HasConstantWeights(layer) && !layer.input(1)->type().quantization &&
         (!layer.is<Dense>() || layer.input(1)->constant()->narrow() == nullptr);
}

// layer(x, w, b) * s + t => layer(x, w * s, b * s + t). A batch norm is imported as such a multiply and add.
template <class T, size_t kSide>
Match FoldAffineInto(NodeRef<Binary> binary, Rewriter& rewriter) {
  const NodeRef<T> layer = FusibleProducer<T>(binary.input(kSide));
  if (!layer) return NoMatch("the operand comes from another op, or has other users");
  if (!layer->clamp.is_everything()) return NoMatch("an activation lies in between");
  if (!HasConstantWeights(layer)) return NoMatch("the weights are not constants");
  const std::optional<ChannelAffine> affine = AsChannelAffine(binary, kSide);
  if (!affine) return NoMatch("not a scale or shift for each channel");
  // The accumulator starts at the bias, so a large shift would cost each later term its low bits.
  constexpr float kLargestShift = 4096;
  if (LargestMagnitude(affine->shift) > kLargestShift) return NoMatch("the shift would swamp the accumulator");
  const bool scales = std::ranges::any_of(affine->scale, [](float scale) { return scale != 1; });
  if (scales && !HasFloatWeights(layer)) return NoMatch("the weights are quantised or narrow");

  const auto apply = [&](Binary::Kind kind, const StatusOr<Value*>& value, const std::vector<float>& numbers,
                         size_t rank) {
    Shape shape(rank, 1);
    shape[0] = std::ssize(numbers);
    return rewriter.Add(Binary{kind}, {value, rewriter.Constant(Tensor::Of(shape, numbers))});
  };
  const StatusOr<Value*> weights =
      scales ? apply(Binary::Kind::kMul, layer.weights(), affine->scale, layer.weights()->shape().size())
             : layer.weights();
  const StatusOr<Value*> bias =
      apply(Binary::Kind::kAdd, apply(Binary::Kind::kMul, layer.bias(), affine->scale, 1), affine->shift, 1);
  T fused = *layer;
  fused.clamp = binary->clamp;
  return rewriter.Replace(binary, rewriter.Rebuild(layer, fused, {layer.input(), weights, bias}));
}

bool Pads(const Dense&) { return false; }
bool Pads(const Conv2D& conv) {
  const auto& [y, x] = conv.window;
  return y.pad_before + y.pad_after + x.pad_before + x.pad_after > 0;
}

// Whether the scales normalise input features of very different sizes. If they were folded, one per-tensor encoding
// would have to cover the raw features.
bool NormalizesRawFeatures(const Value* x, std::span<const float> scales) {
  constexpr float kMostRatio = 8;
  const NodeRef<Binary> shifted = Producer<Binary>(x);
  if (!(shifted ? shifted.input() : x)->producer().is<Input>()) return false;
  const float largest = LargestMagnitude(scales);
  return std::ranges::any_of(scales, [&](float scale) { return std::abs(scale) * kMostRatio < largest; });
}

// layer(x * s + t, w, b) => layer(x, w * s, b + w t). A shift is not folded into a padded convolution, whose padding
// would stay unshifted. Nor is it if t is beyond a pixel's range or a term w t is large, for fear of catastrophic
// cancellation: x + t is exact where the two nearly cancel, but w x + w t is not.
template <class T, size_t kSide>
Match FoldAffineBefore(NodeRef<T> layer, Rewriter& rewriter) {
  const NodeRef<Binary> binary = FusibleProducer<Binary>(layer.input());
  if (!binary || !binary->clamp.is_everything())
    return NoMatch("the input is not plain arithmetic, or has other users");
  if (!HasFloatWeights(layer)) return NoMatch("the weights are not float constants");
  const std::optional<ChannelAffine> affine = AsChannelAffine(binary, kSide);
  if (!affine) return NoMatch("not a scale or shift for each channel");
  if (Pads(*layer) && std::ranges::any_of(affine->shift, [](float shift) { return shift != 0; }))
    return NoMatch("it pads a shifted input");
  constexpr float kLargestShift = 256, kLargestTerm = 32;
  if (LargestMagnitude(affine->shift) > kLargestShift) return NoMatch("the shift would cancel the signal");
  if (NormalizesRawFeatures(binary.input(kSide), affine->scale)) return NoMatch("it normalises the input's features");

  const Tensor& weights = *layer.weights()->constant();
  const Tensor bias = Dequantize(*layer.bias()->constant());
  const AxisSplit split = SplitAtAxis(weights.shape(), 1);
  const int64_t group_outputs = split.outer * split.size / std::ssize(affine->scale);
  std::vector<float> new_weights(weights.size());
  std::vector<double> new_bias(bias.values<float>().begin(), bias.values<float>().end());
  for (int64_t i = 0; i < weights.size(); ++i) {
    const int64_t filter = i / (split.size * split.inner);
    const int64_t channel = filter / group_outputs * split.size + i / split.inner % split.size;
    new_weights[i] = weights.values<float>()[i] * affine->scale[channel];
    const double term = double{weights.values<float>()[i]} * affine->shift[channel];
    if (!(std::abs(term) <= kLargestTerm) || !std::isfinite(new_weights[i])) return NoMatch("its terms are too large");
    new_bias[filter] += term;
  }
  return rewriter.Replace(
      layer,
      rewriter.Rebuild(layer, *layer,
                       {binary.input(kSide), rewriter.Constant(Tensor::Of(weights.shape(), new_weights)),
                        rewriter.Constant(Tensor::Of<float>(bias.shape(), {new_bias.begin(), new_bias.end()}))}));
}

// x * 1, x / 1, x + 0 and x - 0 => x, ignoring the sign of a zero.
template <size_t kSide>
Match DropNeutralOperand(NodeRef<Binary> binary, Rewriter& rewriter) {
  using enum Binary::Kind;
  const Tensor* constant = binary.input(1 - kSide)->constant();
  if (constant == nullptr || binary.input(kSide)->shape() != binary.result()->shape())
    return NoMatch("no constant, or it broadcasts the value");
  if (constant->type().quantization && binary.result()->type().quantization)
    return NoMatch("a requantisation would round otherwise in fixed point");
  const bool adds = binary->kind == kAdd || (binary->kind == kSub && kSide == 0);
  if (!adds && binary->kind != kMul && !(binary->kind == kDiv && kSide == 0))
    return NoMatch("the op has no neutral operand there");
  const Tensor real = Dequantize(*constant);
  const auto is_neutral = [&]<class T>(T) {
    return std::ranges::all_of(real.values<T>(), [&](T number) { return number == T(adds ? 0 : 1); });
  };
  if (!VisitDType(real.dtype(), is_neutral)) return NoMatch("the constant is not neutral");
  Value* x = binary.input(kSide);
  return rewriter.Replace(binary, binary->clamp.is_everything() ? x : rewriter.Add(Clamp{binary->clamp}, {x}));
}

// The T that makes a convolution's input, in terms of NCHW. At the input of an NHWC model a transpose lies in between.
template <class T>
struct Feed {
  T op;
  Value* source;
  Permutation permutation;

  static std::optional<Feed> Of(NodeRef<Conv2D> conv) {
    const NodeRef<Transpose> transpose = Producer<Transpose>(conv.input());
    const NodeRef<T> producer = Producer<T>(transpose ? transpose.input() : conv.input());
    const auto& encoding = conv.input()->type().quantization;
    if (!producer || producer.result()->type().quantization != encoding ||
        producer.input()->type().quantization != encoding)
      return std::nullopt;
    const Permutation permutation = transpose ? transpose->permutation : Permutation{0, 1, 2, 3};
    return Feed{producer->Permuted(permutation), producer.input(), permutation};
  }

  StatusOr<Value*> SourceAsNchw(Rewriter& rewriter) const { return rewriter.Add(Transpose{permutation}, {source}); }
};

// conv(pad(x)) => conv(x) with wider padding. Pools are left alone, since their own padding does not count as zeros.
Match FoldPadIntoConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const std::optional<Feed<Pad>> feed = Feed<Pad>::Of(conv);
  if (!feed) return NoMatch("the input is not a pad, or is rounded on the way");
  const Pad& pad = feed->op;
  if (pad.value != 0) return NoMatch("the fill value is not zero");
  if (pad.before[0] + pad.after[0] + pad.before[1] + pad.after[1] != 0) return NoMatch("batch or channels are padded");

  Conv2D widened = *conv;
  widened.window.y.pad_before += pad.before[2];
  widened.window.y.pad_after += pad.after[2];
  widened.window.x.pad_before += pad.before[3];
  widened.window.x.pad_after += pad.after[3];
  return rewriter.Replace(conv,
                          rewriter.Rebuild(conv, widened, {feed->SourceAsNchw(rewriter), conv.weights(), conv.bias()}));
}

// For each channel of the result, the channel of an NCHW tensor that it is. Empty if the op does anything else.
Permutation ChannelOrder(const Slice& slice, const Shape& shape) {
  if (slice != Slice::Reversing(shape, 1)) return {};
  Permutation order(shape[1]);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Permutation ChannelOrder(const Take& take, const Shape& shape) {
  const bool permutes = take.axis == 1 && std::ssize(take.indices) == shape[1] && IsPermutation(take.indices);
  return permutes ? take.indices : Permutation();
}

// conv(permute_channels(x), w) => conv(x, unpermute_input_channels(w)), which makes RGB to BGR free.
template <class T>
Match FoldChannelOrderIntoConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const std::optional<Feed<T>> feed = Feed<T>::Of(conv);
  const Permutation order =
      feed ? ChannelOrder(feed->op, Permute(feed->source->shape(), feed->permutation)) : Permutation();
  if (!feed || order.empty()) return NoMatch("the input's channels are not permuted");
  if (conv->groups != 1 || !HasFloatWeights(conv)) return NoMatch("the weights are grouped or not float constants");
  const StatusOr<Value*> weights = rewriter.Add(Take{1, Inverse(order)}, {conv.weights()});
  return rewriter.Replace(conv, rewriter.Rebuild(conv, *conv, {feed->SourceAsNchw(rewriter), weights, conv.bias()}));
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
          FoldAffineBefore<Conv2D, 0>,
          FoldAffineBefore<Conv2D, 1>,
          FoldAffineBefore<Dense, 0>,
          FoldAffineBefore<Dense, 1>,
          DropNeutralOperand<0>,
          DropNeutralOperand<1>,
          FoldPadIntoConv,
          FoldChannelOrderIntoConv<Slice>,
          FoldChannelOrderIntoConv<Take>};
}

}  // namespace kiln
