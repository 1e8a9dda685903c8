#include "kiln/ir/ops/spatial.h"

#include <algorithm>
#include <limits>

#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

// Keeps every product of window fields and map sizes within 64 bits, and every sum within 32.
constexpr int64_t kMaxWindowField = int64_t{1} << 24;

StatusOr<TensorType> WindowedType(const Window& window, const TensorType& input, int64_t channels) {
  TensorType result = input;
  result.shape[1] = channels;
  for (const auto& [axis, along] : {std::pair{2, window.y}, std::pair{3, window.x}}) {
    KILN_RETURN_IF_ERROR(along.Validate());
    if (input.shape[axis] + along.pad_before + along.pad_after < along.extent()) {
      return Invalid("a window spanning %d does not fit axis %d of %s", along.extent(), axis, ToString(input.shape));
    }
    result.shape[axis] = along.OutputSize(input.shape[axis]);
  }
  return result;
}

// Calls visit(offset in one channel of the input, offset in one channel of the filter) for each tap inside the map.
template <class Visit>
void ForEachTap(const Window& window, const Shape& input, const Shape& output_index, const Visit& visit) {
  for (int64_t ky = 0; ky < window.y.size; ++ky) {
    for (int64_t kx = 0; kx < window.x.size; ++kx) {
      const int64_t y = window.y.InputIndex(output_index[2], ky);
      const int64_t x = window.x.InputIndex(output_index[3], kx);
      if (y >= 0 && y < input[2] && x >= 0 && x < input[3]) visit(y * input[3] + x, ky * window.x.size + kx);
    }
  }
}

}  // namespace

Status WindowAxis::Validate() const {
  if (std::min({size, stride, dilation}) < 1 || std::min(pad_before, pad_after) < 0) {
    return Invalid(
        "a window has size %d, stride %d, dilation %d and pads %d and %d; the first three must be positive "
        "and no pad negative",
        size, stride, dilation, pad_before, pad_after);
  }
  if (std::max({size, stride, dilation, pad_before, pad_after}) > kMaxWindowField || extent() > kMaxWindowField) {
    return TooLarge("a window's span, stride or padding is over the limit of %d", kMaxWindowField);
  }
  return OkStatus();
}

void WindowAxis::PadToSame(int64_t input_size) {
  const int64_t total = std::max<int64_t>((CeilDiv(input_size, stride) - 1) * stride + extent() - input_size, 0);
  pad_before = total / 2;
  pad_after = total - pad_before;
}

StatusOr<TensorType> Conv2D::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 4, "input"));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[1], 4, "weights"));
  KILN_RETURN_IF_ERROR(clamp.Validate());
  const Shape& input = inputs[0].shape;
  const Shape& weights = inputs[1].shape;
  if (groups < 1 || input[1] % groups != 0 || weights[0] % groups != 0 || ElementCount(weights) == 0 ||
      weights != Shape{weights[0], input[1] / groups, window.y.size, window.x.size}) {
    return Invalid("weights %s do not fit input %s, a %dx%d window and %d groups", ToString(weights), ToString(input),
                   window.y.size, window.x.size, groups);
  }
  if (inputs[2].shape != Shape{weights[0]}) {
    return Invalid("bias %s does not fit %d output channels", ToString(inputs[2].shape), weights[0]);
  }
  return WindowedType(window, inputs[0], weights[0]);
}

void Conv2D::Evaluate(Tensors inputs, Tensor& result) const {
  const Shape& input = inputs[0].shape();
  const Shape& weights = inputs[1].shape();
  const int64_t plane = input[2] * input[3];
  const int64_t taps = weights[2] * weights[3];
  float* out = result.mutable_values<float>().data();

  ForEachIndex(result.shape(), [&](const Shape& index) {
    CancellationPoint();
    const int64_t filter = index[1];
    const int64_t first_channel = filter / (weights[0] / groups) * weights[1];
    const float* x = inputs[0].values<float>().data() + (index[0] * input[1] + first_channel) * plane;
    const float* w = inputs[1].values<float>().data() + filter * weights[1] * taps;
    double sum = inputs[2].values<float>()[filter];
    ForEachTap(window, input, index, [&](int64_t pixel, int64_t tap) {
      for (int64_t c = 0; c < weights[1]; ++c) sum += double{x[c * plane + pixel]} * w[c * taps + tap];
    });
    *out++ = clamp.Clamp(static_cast<float>(sum));
  });
}

int64_t Conv2D::Macs(Types inputs, const TensorType& result) const {
  return result.element_count() * (inputs[1].element_count() / inputs[1].shape[0]);
}

std::string_view Name(Pool2D::Kind kind) { return kind == Pool2D::Kind::kMax ? "max" : "mean"; }

StatusOr<TensorType> Pool2D::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 4, "input"));
  return WindowedType(window, inputs[0], inputs[0].shape[1]);
}

void Pool2D::Evaluate(Tensors inputs, Tensor& result) const {
  const Shape& input = inputs[0].shape();
  float* out = result.mutable_values<float>().data();

  ForEachIndex(result.shape(), [&](const Shape& index) {
    CancellationPoint();
    const float* x = inputs[0].values<float>().data() + (index[0] * input[1] + index[1]) * input[2] * input[3];
    float largest = -std::numeric_limits<float>::infinity();
    double sum = 0;
    double count = 0;
    ForEachTap(window, input, index, [&](int64_t pixel, int64_t) {
      largest = std::max(largest, x[pixel]);
      sum += x[pixel];
      ++count;
    });
    *out++ = kind == Kind::kMax ? largest : static_cast<float>(sum / count);
  });
}

}  // namespace kiln
