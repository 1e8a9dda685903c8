#include "pipeline/ops/picture.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kiln {
namespace {

bool IsSide(int64_t pixels) { return pixels >= 1 && pixels <= kMaxFrameSide; }

StatusOr<TensorType> Pixels(int64_t width, int64_t height, int64_t channels) {
  if (!IsSide(width) || !IsSide(height)) {
    return Unsupported("a picture's sides must be from 1 to %d, not %dx%d", kMaxFrameSide, width, height);
  }
  return TensorType{DType::kUInt8, {1, height, width, channels}, Quantization::PerTensor(1, 0)};
}

void Store(const Image& image, Tensor& result) { std::ranges::copy(image.pixels, result.mutable_bytes().begin()); }

constexpr int kMatrixBits = 24;
constexpr int kPositionBits = 11;

std::optional<std::array<int64_t, 6>> FixedInverse(std::span<const float> matrix) {
  std::array<double, 6> m;
  std::ranges::copy(matrix, m.begin());
  const double determinant = m[0] * m[4] - m[1] * m[3];
  const std::array adjugate = {m[4], -m[1], m[1] * m[5] - m[4] * m[2], -m[3], m[0], m[3] * m[2] - m[0] * m[5]};
  std::array<int64_t, 6> inverse;
  for (size_t i = 0; i < inverse.size(); ++i) {
    const double element = adjugate[i] / determinant;
    if (!(std::abs(element) <= 0x1p20)) return std::nullopt;
    inverse[i] = static_cast<int64_t>(std::ldexp(element, kMatrixBits));
  }
  return inverse;
}

// x and y have kPositionBits fraction bits.
uint8_t Sample(const Image& image, int64_t x, int64_t y, int64_t channel) {
  constexpr int64_t kOne = 1 << kPositionBits;
  int64_t sum = kOne * kOne / 2;
  for (const int64_t row : {y >> kPositionBits, (y >> kPositionBits) + 1}) {
    for (const int64_t column : {x >> kPositionBits, (x >> kPositionBits) + 1}) {
      if (row < 0 || row >= image.height || column < 0 || column >= image.width) continue;
      sum += image.at(column, row)[channel] * (kOne - std::abs(column * kOne - x)) * (kOne - std::abs(row * kOne - y));
    }
  }
  return sum / (kOne * kOne);
}

}  // namespace

Frame ImageMake::FrameOf(const Shape& shape) const { return Frame::Of(shape, format).value_or(Frame{}); }

Image ImageMake::Read(const Tensor& frame) const {
  return WithChannels(FrameOf(frame.shape()).Unpack(frame.bytes()), channels);
}

StatusOr<TensorType> ImageMake::InferType(Types inputs) const {
  const std::optional<Frame> frame = Frame::Of(inputs[0].shape, format);
  if (!frame || inputs[0].dtype != DType::kUInt8) {
    return Invalid("%s is not one frame of %s", ToString(inputs[0]), Name(format));
  }
  if (channels != 1 && channels != 3) return Unsupported("a picture has 1 or 3 channels, not %d", channels);
  return Pixels(frame->width, frame->height, channels);
}

void ImageMake::Evaluate(Tensors inputs, Tensor& result) const { Store(Read(inputs[0]), result); }

StatusOr<TensorType> Resize::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(source.InferType(inputs).status());
  const Frame frame = source.FrameOf(inputs[0].shape);
  const auto fits = [](int64_t start, int64_t size, int64_t whole) {
    return IsSide(size) && IsSide(whole) && start >= 0 && start <= whole - size;
  };
  KILN_ASSIGN_OR_RETURN(TensorType result, Pixels(width, height, source.channels));
  if (!fits(left, kept_width, frame.width) || !fits(top, kept_height, frame.height) || !fits(0, new_width, width) ||
      !fits(0, new_height, height)) {
    return Invalid("the part to resize lies outside the frame or the result");
  }
  if (fill < 0 || fill > 255) return Invalid("the fill, %d, is not a pixel value", fill);
  return result;
}

void Resize::Evaluate(Tensors inputs, Tensor& result) const {
  Store(Place(source.Read(inputs[0]), area(), width, height, fill, filter), result);
}

StatusOr<TensorType> WarpAffine::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(source.InferType(inputs).status());
  if (inputs[1] != TensorType{DType::kFloat32, {2, 3}}) {
    return Invalid("the matrix must be float32[2x3], not %s", ToString(inputs[1]));
  }
  return Pixels(width, height, source.channels);
}

void WarpAffine::Evaluate(Tensors inputs, Tensor& result) const {
  const std::optional<std::array<int64_t, 6>> inverse = FixedInverse(inputs[1].values<float>());
  if (!inverse) return;
  const Image image = source.Read(inputs[0]);
  uint8_t* next = result.mutable_bytes().data();
  ForEachIndex({height, width, source.channels}, [&](const Shape& at) {
    const auto along = [&](const int64_t* row) {
      return (row[0] * at[1] + row[1] * at[0] + row[2]) >> (kMatrixBits - kPositionBits);
    };
    *next++ = Sample(image, along(&(*inverse)[0]), along(&(*inverse)[3]), at[2]);
  });
}

}  // namespace kiln
