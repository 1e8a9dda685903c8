// Resizing on the K210's CPU. An importer gives explicit indices and weights for each axis. This recognises those that
// match one of the firmware's few sampling modes.
#include <cmath>
#include <map>

#include "targets/k210/cpu.h"

namespace kiln::k210 {
namespace {

enum class Sampling : uint8_t {
  kNearest,
  kLinear,
  kAlignedCorners,
  /// Upsampling by 2 with half-pixel centres, which is kLinear and then the mean of each two neighbours.
  kCentredDouble,
};

// The firmware's samples along one axis, with its float32 positions.
Resample Samples(Sampling sampling, int64_t axis, int64_t from, int64_t to) {
  const int64_t less = sampling == Sampling::kAlignedCorners && to > 1 ? 1 : 0;
  const float ratio = static_cast<float>(from - less) / static_cast<float>(to - less);
  Resample samples{axis, 2};
  for (int64_t i = 0; i < to; ++i) {
    const float position =
        std::max(static_cast<float>(i) * ratio - (sampling == Sampling::kCentredDouble ? 0.25F : 0), 0.0F);
    const int64_t before = std::min(static_cast<int64_t>(position), from - 1);
    const float fraction = sampling == Sampling::kNearest ? 0 : position - static_cast<float>(before);
    samples.indices.insert(samples.indices.end(), {before, std::min(before + 1, from - 1)});
    samples.weights.insert(samples.weights.end(), {1 - fraction, fraction});
  }
  return samples;
}

// The firmware's resize kernel, on the last two of four axes.
struct Resize {
  static constexpr OpInfo kInfo = {.name = "k210.resize"};
  int64_t height, width;
  bool linear, align_corners;
  static constexpr auto Fields() {
    return std::tuple{Field{"height", &Resize::height}, Field{"width", &Resize::width},
                      Field{"linear", &Resize::linear}, Field{"align_corners", &Resize::align_corners}};
  }

  StatusOr<TensorType> InferType(Types inputs) const {
    KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 4, "input"));
    return inputs[0].WithShape({inputs[0].shape[0], inputs[0].shape[1], height, width});
  }
  void Evaluate(Tensors inputs, Tensor& result) const {
    const Sampling sampling = !linear         ? Sampling::kNearest
                              : align_corners ? Sampling::kAlignedCorners
                                              : Sampling::kLinear;
    const Shape& shape = inputs[0].shape();
    Tensor taller(TensorType{.shape = {shape[0], shape[1], height, shape[3]}}),
        resized(TensorType{.shape = result.shape()});
    Samples(sampling, 2, shape[2], height).Evaluate(std::array{CastTo(inputs[0], DType::kFloat32)}, taller);
    Samples(sampling, 3, shape[3], width).Evaluate(std::array{taller}, resized);
    result = CastTo(resized, result.dtype());
  }
};

StatusOr<Layer> ConvertResize(NodeRef<Resize> resize) {
  using Mode = v4::ResizeArgs::Mode;
  return MakeLayer(resize,
                   v4::ResizeArgs{ToShape4(resize.input()->shape()), Narrow(resize->height), Narrow(resize->width),
                                  resize->linear ? Mode::kBilinear : Mode::kNearest, resize->align_corners});
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Resize>{.precision = Precision::kEither, .convert = ConvertResize});

// Whether each result draws on the same elements with the same weights.
bool Agree(const Resample& a, const Resample& b) {
  constexpr float kRoundingOfPositions = 1e-4F;
  for (size_t i = 0; i < a.indices.size() / a.taps; ++i) {
    std::map<int64_t, float> difference;
    for (int64_t t = 0; t < a.taps; ++t) difference[a.indices[i * a.taps + t]] += a.weights[i * a.taps + t];
    for (int64_t t = 0; t < b.taps; ++t) difference[b.indices[i * b.taps + t]] -= b.weights[i * b.taps + t];
    if (std::ranges::any_of(difference,
                            [](const auto& entry) { return std::abs(entry.second) > kRoundingOfPositions; })) {
      return false;
    }
  }
  return true;
}

struct AxisResize {
  int64_t axis;
  Sampling sampling;
};

std::optional<AxisResize> AsResize(const Node& node) {
  const auto* take = node.op().as<Take>();
  const auto* resample = node.op().as<Resample>();
  if (take == nullptr && resample == nullptr) return std::nullopt;
  const Resample given =
      take != nullptr ? Resample{take->axis, 1, take->indices, std::vector<float>(take->indices.size(), 1)} : *resample;
  const int64_t from = node.input()->shape()[given.axis];
  const int64_t to = node.result()->shape()[given.axis];
  for (const Sampling sampling :
       {Sampling::kNearest, Sampling::kLinear, Sampling::kAlignedCorners, Sampling::kCentredDouble}) {
    if (sampling == Sampling::kCentredDouble && to != 2 * from) continue;
    if (Agree(given, Samples(sampling, given.axis, from, to))) return AxisResize{given.axis, sampling};
    if (take != nullptr) break;
  }
  return std::nullopt;
}

// Whether two nodes in a row resize the rows and the columns of a map in the same way.
bool AreOneResize(const Node& first, const Node& second) {
  const std::optional<AxisResize> a = AsResize(first);
  const std::optional<AxisResize> b = AsResize(second);
  return a && b && a->sampling == b->sampling && first.result()->type().rank() == 4 &&
         std::min(a->axis, b->axis) == 2 && a->axis != b->axis && first.result()->uses().size() == 1 &&
         first.input()->type().quantization == second.result()->type().quantization;
}

Match UseResizeKernel(Node& node, Rewriter& rewriter) {
  const std::optional<AxisResize> found = AsResize(node);
  if (!found) return NoMatch("the firmware does not sample this way");
  const std::span<const Use> uses = node.result()->uses();
  if (!uses.empty() && AreOneResize(node, *uses[0].node)) return NoMatch("its reader will take it in");

  const Shape& result = node.result()->shape();
  const bool both_axes = AreOneResize(node.input()->producer(), node);
  Value* source = both_axes ? node.input()->producer().input() : node.input();
  const auto as_map = [&](const Shape& shape) {
    const AxisSplit split = SplitAtAxis(shape, found->axis);
    return both_axes ? shape : Shape{1, split.outer, split.size, split.inner};
  };
  const Shape map = as_map(result);
  CpuBuilder cpu(node, rewriter);
  const Resize resize{map[2], map[3], found->sampling != Sampling::kNearest,
                      found->sampling == Sampling::kAlignedCorners};
  CpuBuilder::Result value = rewriter.StoreAs(cpu.Add(resize, {cpu.Add(Reshape{as_map(source->shape())}, {source})}),
                                              node.result()->type().WithShape(map));
  if (found->sampling == Sampling::kCentredDouble) {
    const WindowAxis pair{.size = 2, .pad_before = 1};
    value = cpu.Add(Pool2D{Pool2D::Kind::kMean, {pair, both_axes ? pair : WindowAxis{}}}, {value});
  }
  return cpu.Replace(cpu.Add(Reshape{result}, {value}));
}

// resample(x) => the sum over its taps of take(x) * weights, unless the kernel will do it.
StatusOr<Value*> LowerResample(NodeRef<Resample> resample, Rewriter& rewriter) {
  if (IsResize(resample)) return rewriter.Rebuild(resample, *resample, {resample.input()});
  Shape along(resample.result()->shape().size(), 1);
  along[resample->axis] = resample.result()->shape()[resample->axis];
  CpuBuilder cpu(resample, rewriter);
  CpuBuilder::Result sum = nullptr;
  for (int64_t tap = 0; tap < resample->taps; ++tap) {
    Take take{resample->axis};
    std::vector<float> weights;
    for (size_t i = tap; i < resample->indices.size(); i += resample->taps) {
      take.indices.push_back(resample->indices[i]);
      weights.push_back(resample->weights[i]);
    }
    const auto term =
        cpu.Apply(Binary::Kind::kMul, cpu.Add(take, {resample.input()}), rewriter.Constant(Tensor::Of(along, weights)));
    sum = tap == 0 ? term : cpu.Apply(Binary::Kind::kAdd, sum, term);
  }
  return sum;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Resample>{.limits = {{kMayBeV4, MayBeV4}}, .lower = LowerResample});

}  // namespace

bool IsResize(const Node& node) { return AsResize(node).has_value(); }

std::vector<Pattern> ResizePatterns() { return {UseResizeKernel}; }

}  // namespace kiln::k210
