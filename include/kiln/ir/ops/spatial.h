// Ops that slide a window over a feature map. Maps are NCHW whatever the source format; a target that wants another
// order in memory brings its own ops.
#pragma once

#include "kiln/ir/op.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// How a window moves along one axis of a map.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  static constexpr auto Fields() {
    return std::tuple{Field{"size", &WindowAxis::size}, Field{"stride", &WindowAxis::stride},
                      Field{"dilation", &WindowAxis::dilation}, Field{"pad_before", &WindowAxis::pad_before},
                      Field{"pad_after", &WindowAxis::pad_after}};
  }

  /// The members below assume that this has passed.
  Status Validate() const;

  /// From the first tap to the last.
  int64_t extent() const { return dilation * (size - 1) + 1; }
  int64_t OutputSize(int64_t input_size) const { return (input_size + pad_before + pad_after - extent()) / stride + 1; }
  /// Where `tap` of output `index` lies in the input. It may be outside the map.
  int64_t InputIndex(int64_t index, int64_t tap) const { return index * stride - pad_before + tap * dilation; }
  /// Pads so that the output size is ceil(input_size / stride). An odd pad's extra element goes after.
  void PadToSame(int64_t input_size);

  bool operator==(const WindowAxis&) const = default;
};

struct Window {
  WindowAxis y, x;
  static constexpr auto Fields() { return std::tuple{Field{"y", &Window::y}, Field{"x", &Window::x}}; }

  static Window Square(WindowAxis axis) { return {axis, axis}; }
  bool operator==(const Window&) const = default;
};

/// clamp(bias + input * weights), padding with zeros. Operands: input [N, C, H, W], weights [O, C / groups, KH, KW] and
/// bias [O].
struct Conv2D {
  static constexpr OpInfo kInfo = {.name = "conv2d", .inputs = 3, .has_weights = true};
  Window window;
  int64_t groups = 1;
  Range clamp;
  static constexpr auto Fields() {
    return std::tuple{Field{"window", &Conv2D::window}, Field{"groups", &Conv2D::groups},
                      Field{"clamp", &Conv2D::clamp}};
  }

  /// Whether each channel has exactly one filter, of its own.
  bool IsDepthwise(const Shape& weights) const { return groups > 1 && weights[0] == groups && weights[1] == 1; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const;
};

/// The maximum or the mean of the taps that lie inside the map; padding never counts. The maximum ignores NaN.
struct Pool2D {
  static constexpr OpInfo kInfo = {.name = "pool2d"};
  enum class Kind : uint8_t { kMax, kMean };
  Kind kind;
  Window window;
  static constexpr auto Fields() { return std::tuple{Field{"kind", &Pool2D::kind}, Field{"window", &Pool2D::window}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};
std::string_view Name(Pool2D::Kind kind);
constexpr Pool2D::Kind Last(Pool2D::Kind) { return Pool2D::Kind::kMean; }

}  // namespace kiln
