// Ops that turn a camera's frame into a network's pixels. Each reads a frame of any PixelFormat, so that a large frame
// is never unpacked whole, and gives uint8 [1, height, width, channels], which is grey or RGB.
#pragma once

#include "kiln/ir/op.h"
#include "kiln/pipeline/image.h"

namespace kiln {

inline constexpr int64_t kMaxFrameSide = 16384;

/// Unpacks the frame. The first layer's layout, mean and deviation are a Transpose and a Normalize after it, which fold
/// into that layer.
struct ImageMake {
  static constexpr OpInfo kInfo = {.name = "image_make", .sees_stored_values = true};
  PixelFormat format;
  int64_t channels;
  static constexpr auto Fields() {
    return std::tuple{Field{"format", &ImageMake::format}, Field{"channels", &ImageMake::channels}};
  }

  /// For an operand that InferType has passed.
  Frame FrameOf(const Shape& shape) const;
  Image Read(const Tensor& frame) const;

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Scales a part of the frame and puts it at the top left of the result. The rest is `fill`.
struct Resize {
  static constexpr OpInfo kInfo = {.name = "resize", .sees_stored_values = true};
  ImageMake source;
  int64_t width, height;
  /// A FittedArea.
  int64_t left, top, kept_width, kept_height, new_width, new_height;
  int64_t fill;
  ResizeFilter filter;
  static constexpr auto Fields() {
    return std::tuple{Field{"source", &Resize::source},
                      Field{"width", &Resize::width},
                      Field{"height", &Resize::height},
                      Field{"left", &Resize::left},
                      Field{"top", &Resize::top},
                      Field{"kept_width", &Resize::kept_width},
                      Field{"kept_height", &Resize::kept_height},
                      Field{"new_width", &Resize::new_width},
                      Field{"new_height", &Resize::new_height},
                      Field{"fill", &Resize::fill},
                      Field{"filter", &Resize::filter}};
  }

  FittedArea area() const { return {left, top, kept_width, kept_height, new_width, new_height}; }
  Taps column_taps() const { return Taps::For(kept_width, new_width, filter); }
  Taps row_taps() const { return Taps::For(kept_height, new_height, filter); }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Operand 1 is a float32 2x3 matrix that takes a pixel (x, y, 1) of the frame to its place in the result, with pixels'
/// centres on whole numbers. Sampling is bilinear, and all around the frame is black. So is the whole result if the
/// matrix has no inverse, or an element of that is beyond 2^20.
///
/// So that every machine gives the same bytes, it works in fixed point: the inverse has 24 fraction bits, and positions
/// 11.
struct WarpAffine {
  static constexpr OpInfo kInfo = {.name = "warp_affine", .inputs = 2, .sees_stored_values = true};
  ImageMake source;
  int64_t width, height;
  static constexpr auto Fields() {
    return std::tuple{Field{"source", &WarpAffine::source}, Field{"width", &WarpAffine::width},
                      Field{"height", &WarpAffine::height}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

}  // namespace kiln
