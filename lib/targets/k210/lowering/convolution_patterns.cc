// Patterns that lower more of the network to convolutions and filters that the KPU takes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/passes.h"
#include "targets/k210/lowering/placement.h"

namespace kiln::k210::lowering {
namespace {

Value* Zeros(Rewriter& rewriter, int64_t count) { return rewriter.Constant(Tensor(TensorType{.shape = {count}})); }

bool Pads(const Window& window) {
  return window.y.pad_before + window.y.pad_after + window.x.pad_before + window.x.pad_after > 0;
}

// conv(normalize(pixels)) => conv(pixels), so that no pixel is requantised. A layer pads all channels with one integer,
// `zero`, but each channel has its own mean. Without padding, the differences fold into the bias. With it, they become
// the weights of an extra input channel, which is constant inside the picture and zero in the padding, so the border is
// exact too.
Match FoldNormalization(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const NodeRef<Normalize> normalize = Producer<Normalize>(conv.input());
  if (!normalize || normalize->axis != 1 || conv->groups != 1 || !SuitsKpu(conv))
    return NoMatch("not a KPU layer on normalised pixels");
  const TensorType& pixels = normalize.input()->type();
  if (conv.input()->type().quantization || pixels.dtype != DType::kUInt8 ||
      pixels.quantization != Quantization::PerTensor(1, 0)) {
    return NoMatch("the model has its own scale for its input");
  }
  const std::vector<float>& means = normalize->mean;
  const float zero =
      std::clamp(std::round(std::reduce(means.begin(), means.end()) / static_cast<float>(means.size())), 0.0F, 255.0F);
  float spread = 0;
  for (const float mean : means) spread += std::abs(zero - mean);
  // The extra channel's value. It is large enough that its weights are no larger than the others, as far as a byte
  // allows.
  const float constant = zero < 128 ? std::min(std::ceil(spread), 255 - zero) : -std::min(std::ceil(spread), zero);
  const bool needs_channel = spread > 0 && Pads(conv->window);

  const Tensor weights = Dequantize(*conv.weights()->constant());
  Shape shape = weights.shape();
  shape[1] += needs_channel ? 1 : 0;
  Tensor folded(TensorType{.shape = shape});
  std::vector<float> bias(shape[0]);
  std::ranges::copy(Dequantize(*conv.bias()->constant()).values<float>(), bias.begin());
  const Shape strides = Strides(shape);
  const float* weight = weights.values<float>().data();
  ForEachIndex(weights.shape(), [&](const Shape& index) {
    const float scaled = *weight++ / normalize->deviation[index[1]];
    const float offset = scaled * (zero - means[index[1]]);
    folded.mutable_values<float>()[Offset(index, strides)] = scaled;
    if (needs_channel) {
      folded.mutable_values<float>()[Offset({index[0], shape[1] - 1, index[2], index[3]}, strides)] +=
          offset / constant;
    } else {
      bias[index[0]] += offset;
    }
  });

  StatusOr<Value*> input = rewriter.Add(
      Reinterpret{{DType::kUInt8, pixels.shape, Quantization::PerTensor(1.0F, static_cast<int32_t>(zero))}},
      {normalize.input()});
  if (needs_channel) input = rewriter.Add(Pad{{0, 0, 0, 0}, {0, 1, 0, 0}, constant}, {input});
  return rewriter.Replace(
      conv, rewriter.Rebuild(conv, *conv,
                             {input, rewriter.Constant(folded), rewriter.Constant(Tensor::Of({shape[0]}, bias))}));
}

// A depthwise convolution with one weight for every tap. If `quantized`, the weights are integers with that scale.
StatusOr<Value*> AddBoxFilter(Rewriter& rewriter, Value* input, const Window& window, float weight, bool quantized) {
  const int64_t channels = input->shape()[1];
  const Shape shape = {channels, 1, window.y.size, window.x.size};
  const Tensor ones = Tensor::Of(shape, std::vector<int8_t>(ElementCount(shape), 1))
                          .ViewAs({DType::kInt8, shape, Quantization::PerTensor(weight, 0)});
  return rewriter.Add(Conv2D{window, channels},
                      {input, rewriter.Constant(quantized ? ones : Dequantize(ones)), Zeros(rewriter, channels)});
}

// Decomposes a box filter into small ones: 2x2 sums at stride 2, for as long as those shrink the map. A last global
// window of 4 becomes a window of 2 and then a dilated one.
std::vector<Window> SummingSteps(Window window, bool is_global) {
  std::vector<Window> steps;
  const auto halves = [](const WindowAxis& axis) {
    return axis.size > 2 && axis.size % 2 == 0 && axis.stride % 2 == 0;
  };
  while (is_global ? std::max(window.y.size, window.x.size) > 4 : halves(window.y) && halves(window.x)) {
    steps.emplace_back();
    for (auto [axis, step] : {std::pair{&window.y, &steps.back().y}, {&window.x, &steps.back().x}}) {
      *step = axis->size == 1 ? WindowAxis{1, 2} : WindowAxis{2, 2, 1, 0, axis->size % 2};
      *axis = {CeilDiv(axis->size, 2), is_global ? 1 : axis->stride / 2};
    }
  }
  if (is_global && std::max(window.y.size, window.x.size) == 4) {
    steps.emplace_back();
    for (auto [axis, step] : {std::pair{&window.y, &steps.back().y}, {&window.x, &steps.back().x}}) {
      if (axis->size == 4) std::tie(*step, *axis) = std::pair(WindowAxis{2}, WindowAxis{2, 1, 2});
    }
  }
  steps.push_back(window);
  return steps;
}

// A mean => depthwise convolutions. The KPU's own mean pool rounds down, and has only two sizes.
Match MeanToConvolutions(NodeRef<Pool2D> pool, Rewriter& rewriter) {
  if (pool->kind != Pool2D::Kind::kMean || !IsMap(pool.input())) return NoMatch("not the mean of a map");
  if (Pads(pool->window)) return NoMatch("its divisor changes at the border");
  if (!FollowsConvolution(pool.input())) return NoMatch("the map is not on the KPU");
  Window window = pool->window;
  const Shape& shape = pool.input()->shape();
  const bool is_plain = window.y.dilation == 1 && window.x.dilation == 1;
  const bool is_global = is_plain && window.y.size == shape[2] && window.x.size == shape[3];
  if (is_global) window = {{shape[2]}, {shape[3]}};
  // In an already quantised model, a mean's scale is as coarse as its input's, so rounding after each step would often
  // change the result. One filter is exact, and up to this many taps its shifted copies are affordable.
  constexpr int64_t kLargestExactSum = 4096;
  const bool quantized = pool.input()->type().quantization && pool.result()->type().quantization;
  const bool at_once =
      !is_plain || (quantized && window.y.size * window.x.size * std::max<int64_t>(shape[1], 16) <= kLargestExactSum);
  const std::vector<Window> steps = at_once ? std::vector{window} : SummingSteps(window, is_global);

  auto divisor = static_cast<float>(window.y.size * window.x.size);
  Value* value = pool.input();
  for (const Window& step : std::span(steps).first(steps.size() - 1)) {
    const auto taps = static_cast<float>(step.y.size * step.x.size);
    TensorType type = value->type();
    KILN_ASSIGN_OR_RETURN(value, AddBoxFilter(rewriter, value, step, 1 / taps, quantized));
    divisor /= taps;
    if (!quantized || !type.quantization) continue;
    // At the input's own scale, a quarter of the means would be rounding ties, which all go one way and so add a bias.
    type.quantization->scales[0] *= 17.0F / 16;
    KILN_ASSIGN_OR_RETURN(value, rewriter.StoreAs(value, type.WithShape(value->shape())));
  }
  return rewriter.Replace(pool, AddBoxFilter(rewriter, value, steps.back(), 1 / divisor, quantized));
}

// A per-channel scale or shift that was folded into no layer, such as a batch norm after a concat => a depthwise 1x1.
Match AffineToConvolution(NodeRef<Binary> binary, Rewriter& rewriter) {
  using enum Binary::Kind;
  const size_t side = binary.input(0)->constant() != nullptr ? 1 : 0;
  Value* map = binary.input(side);
  if (!IsMap(map) || map->shape() != binary.result()->shape() || IsActivation(binary))
    return NoMatch("not a map's own arithmetic");
  const std::optional<std::vector<float>> values = PerChannel(binary.input(1 - side), map);
  const bool shifts = binary->kind == kAdd || binary->kind == kSub;
  if (!values || !(shifts || binary->kind == kMul || (binary->kind == kDiv && side == 0)))
    return NoMatch("not a scale or shift for each channel");
  if (!FollowsConvolution(map)) return NoMatch("the map is not on the KPU");
  if (const NodeRef<Conv2D> conv = FusibleProducer<Conv2D>(map);
      conv && conv->clamp.is_everything() && !conv.weights()->type().quantization) {
    return NoMatch("the layer before will take it in");
  }

  std::vector<float> gains, biases;
  for (const float value : *values) {
    gains.push_back(binary->kind == kMul                ? value
                    : binary->kind == kDiv              ? 1 / value
                    : binary->kind == kSub && side == 1 ? -1.0F
                                                        : 1.0F);
    biases.push_back(!shifts ? 0 : binary->kind == kSub && side == 0 ? -value : value);
    if (!std::isfinite(gains.back())) return NoMatch("it divides by zero");
  }
  const int64_t channels = map->shape()[1];
  return rewriter.Replace(binary, rewriter.Add(Conv2D{.groups = channels, .clamp = binary->clamp},
                                               {map, rewriter.Constant(Tensor::Of({channels, 1, 1, 1}, gains)),
                                                rewriter.Constant(Tensor::Of({channels}, biases))}));
}

// A convolution that reads more than one layer can => the sum of two, each on half of the input channels.
Match SplitInputChannels(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  if (!HasConstantWeights(conv) || !IsMap(conv.input()) || FitsOneLayer(conv)) return NoMatch("one layer will do");
  const Tensor& weights = *conv.weights()->constant();
  const int64_t channels = weights.shape()[1];
  const std::optional<Quantization>& scales = weights.type().quantization;
  if (conv->groups != 1 || channels < 8 || (scales && scales->per_axis() && scales->axis != 0))
    return NoMatch("it has no channels to split");

  const int64_t taps = weights.shape()[2] * weights.shape()[3];
  const auto part = [&](int64_t first, int64_t end, Value* bias) {
    Slice slice = Slice::Whole(conv.input()->shape());
    slice.start[1] = first;
    slice.shape[1] = end - first;
    std::vector<int64_t> columns((end - first) * taps);
    std::iota(columns.begin(), columns.end(), first * taps);
    const Tensor kernel =
        SelectColumns(weights, columns, {weights.shape()[0], end - first, weights.shape()[2], weights.shape()[3]});
    return rewriter.Add(Conv2D{conv->window}, {rewriter.Add(slice, {conv.input()}), rewriter.Constant(kernel), bias});
  };
  const int64_t half = RoundUp(channels / 2, 4);
  const StatusOr<Value*> front = part(0, half, conv.bias());
  return rewriter.Replace(conv, rewriter.Add(Binary{Binary::Kind::kAdd, conv->clamp},
                                             {front, part(half, channels, Zeros(rewriter, weights.shape()[0]))}));
}

// Linear upsampling => nearest upsampling, and then a 3-tap smoothing filter.
Match SplitUpsampling(NodeRef<Resample> resample, Rewriter& rewriter) {
  if (!IsMap(resample.input()) || resample->axis < 2 || !FollowsConvolution(resample.input()))
    return NoMatch("not along a map on the KPU");
  const int64_t size = resample.input()->shape()[resample->axis];
  const int64_t factor = resample.result()->shape()[resample->axis] / size;
  const auto* filter = std::ranges::find_if(kSmoothings, [&](const auto& weights) {
    return factor > 1 && HaveSameEffect(*resample, Upsampling(resample->axis, size, factor, weights));
  });
  if (filter == std::end(kSmoothings)) return NoMatch("no short filter gives it");
  Take repeat{resample->axis};
  for (int64_t i = 0; i < size * factor; ++i) repeat.indices.push_back(i / factor);
  return rewriter.Replace(resample, rewriter.Add(Upsampling(resample->axis, size * factor, 1, *filter),
                                                 {rewriter.Add(repeat, {resample.input()})}));
}

// take(filter(x)) => filter(take(x)) along different axes, so that the takes of both axes meet as one nearest
// upsampling.
Match RepeatBeforeSmoothing(NodeRef<Take> take, Rewriter& rewriter) {
  const NodeRef<Resample> filter = FusibleProducer<Resample>(take.input());
  if (!filter || take->axis < 2 || filter->axis == take->axis || !IsMap(filter.input()) || !AsSmoothing(filter))
    return NoMatch("not after a filter along the other axis");
  return rewriter.Replace(take, rewriter.Rebuild(filter, *filter, {rewriter.Rebuild(take, *take, {filter.input()})}));
}

}  // namespace

std::vector<Pattern> ConvolutionPatterns() {
  return {FoldNormalization,  MeanToConvolutions, AffineToConvolution,
          SplitInputChannels, SplitUpsampling,    RepeatBeforeSmoothing};
}

}  // namespace kiln::k210::lowering
