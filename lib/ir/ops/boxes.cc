#include "kiln/ir/ops/boxes.h"

#include <algorithm>
#include <cmath>

#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

struct WeightedPixel {
  int64_t index;
  double weight;
};

// For each sample along one side of a bin, its two neighbouring pixels and their interpolation weights.
std::vector<WeightedPixel> PixelsOfBin(float start, float side, int64_t samples, int64_t size) {
  std::vector<WeightedPixel> pixels;
  for (int64_t i = 0; i < samples; ++i) {
    const float at = start + (static_cast<float>(i) + 0.5F) * side / static_cast<float>(samples);
    const bool is_near = at >= -1 && at <= static_cast<float>(size);
    const double inside = is_near ? std::clamp<double>(at, 0, static_cast<double>(size - 1)) : 0;
    const auto low = static_cast<int64_t>(inside);
    const double fraction = inside - static_cast<double>(low);
    pixels.insert(pixels.end(), {{low, is_near ? 1 - fraction : 0}, {std::min(low + 1, size - 1), fraction}});
  }
  return pixels;
}

}  // namespace

bool BoxesOverlap(std::span<const float> a, std::span<const float> b, float iou_threshold) {
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (width <= 0 || height <= 0) return false;
  const float both = width * height;
  return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both) > iou_threshold;
}

StatusOr<TensorType> SelectBoxes::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  const Shape& scores = inputs[1].shape;
  if (scores.size() != 3 || inputs[0].shape != Shape{scores[0], scores[2], 4})
    return Invalid("boxes %s do not fit scores %s", ToString(inputs[0].shape), ToString(scores));
  if (inputs[2].rank() != 0 || inputs[3].rank() != 0) return Invalid("each threshold must be one number");
  if (limit < 0 || limit > scores[2] || candidates < 0 || candidates > kMaxTensorBytes)
    return Invalid("cannot keep %d of %d candidates among %d boxes", limit, candidates, scores[2]);
  return TensorType{DType::kInt64, {scores[0], scores[1], limit}};
}

void SelectBoxes::Evaluate(Tensors inputs, Tensor& result) const {
  const int64_t classes = inputs[1].shape()[1], count = inputs[1].shape()[2];
  const float iou_threshold = inputs[2].values<float>()[0], score_threshold = inputs[3].values<float>()[0];
  auto out = result.mutable_values<int64_t>().begin();
  for (int64_t list = 0; list < result.shape()[0] * classes; ++list) {
    const std::span<const float> scores = inputs[1].values<float>().subspan(list * count, count);
    const auto box = [&](int64_t i) { return inputs[0].values<float>().subspan((list / classes * count + i) * 4, 4); };
    std::vector<int64_t> order, kept;
    for (int64_t i = 0; i < count; ++i) {
      if (scores[i] > score_threshold) order.push_back(i);
    }
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i]; });
    for (int64_t i = 0; i < std::min<int64_t>(std::ssize(order), candidates) && std::ssize(kept) < limit; ++i) {
      CancellationPoint();
      const auto drops_it = [&](int64_t other) { return BoxesOverlap(box(other), box(order[i]), iou_threshold); };
      if (std::ranges::none_of(kept, drops_it)) kept.push_back(order[i]);
    }
    kept.resize(limit, -1);
    out = std::ranges::copy(kept, out).out;
  }
}

StatusOr<TensorType> RoiAlign::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs.first(2)));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 4, "map"));
  if (inputs[2].dtype != DType::kInt64 || inputs[2].rank() != 1 || inputs[1].shape != Shape{inputs[2].shape[0], 4})
    return Invalid("regions %s do not fit their batch indices, %s", ToString(inputs[1]), ToString(inputs[2]));
  if (height < 1 || width < 1 || samples < 0 || samples > kMostSamples || inputs[0].element_count() == 0)
    return Invalid("cannot pool %s into %dx%d bins of %d samples a side", ToString(inputs[0].shape), height, width,
                   samples);
  return TensorType{DType::kFloat32, {inputs[1].shape[0], height, width, inputs[0].shape[3]}};
}

Status RoiAlign::Evaluate(Tensors inputs, Tensor& result) const {
  const Shape &shape = inputs[0].shape(), strides = Strides(shape);
  const int64_t channels = shape[3];
  KILN_RETURN_IF_ERROR(ExpectIndices(inputs[2].values<int64_t>(), shape[0]));
  for (int64_t bin = 0; bin * channels < result.size(); ++bin) {
    const int64_t number = bin / (height * width), bins[] = {width, height},
                  place[] = {bin % width, bin / width % height};
    const float* region = &inputs[1].values<float>()[number * 4];
    std::vector<WeightedPixel> along[2];  // x, then y.
    for (const size_t axis : {0, 1}) {
      const float side = region[2 + axis] / static_cast<float>(bins[axis]);
      const float count = samples > 0 ? static_cast<float>(samples) : std::max(std::ceil(side), 0.0F);
      if (!(count <= kMostSamples)) return Invalid("a region is far larger than its map, or not a number");
      along[axis] = PixelsOfBin(region[axis] + static_cast<float>(place[axis]) * side, side,
                                static_cast<int64_t>(count), shape[2 - axis]);
    }
    const float* map = &inputs[0].values<float>()[inputs[2].values<int64_t>()[number] * strides[0]];
    const size_t terms = along[0].size() * along[1].size();
    for (int64_t c = 0; terms > 0 && c < channels; ++c) {
      CancellationPoint();
      double sum = 0, largest = -INFINITY;
      for (const WeightedPixel& y : along[1]) {
        for (const WeightedPixel& x : along[0]) {
          const double term = y.weight * x.weight * map[y.index * strides[1] + x.index * channels + c];
          sum += term;
          largest = std::max(largest, term);
        }
      }
      result.mutable_values<float>()[bin * channels + c] =
          static_cast<float>(takes_max ? largest : 4 * sum / static_cast<double>(terms));
    }
  }
  return OkStatus();
}

}  // namespace kiln
