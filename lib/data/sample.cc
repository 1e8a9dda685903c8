#include "data/sample.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/data/image_file.h"
#include "kiln/data/npy.h"

namespace kiln {
namespace {

std::string Describe(const TensorInfo& input) {
  return Formatted("input %s takes %s", Quoted(input.name), ToString(TensorType{input.type.dtype, input.type.shape}));
}

StatusOr<Tensor> FromImage(ByteView file, const TensorInfo& input) {
  const std::optional<Frame> frame = Frame::Of(input);
  if (!frame) {
    return Invalid("%s, which is not one grey or colour image; give a .npy or .bin file", Describe(input));
  }
  if (input.type.dtype != DType::kUInt8 && (input.type.dtype != DType::kFloat32 || input.normalization.mean.empty())) {
    return Invalid(
        "%s, and nothing says how pixels become its values; give the source model --normalize 0to1, n1to1 or "
        "imagenet, or --mean and --std (0 and 1 for raw pixels)",
        Describe(input));
  }
  KILN_ASSIGN_OR_RETURN(const Image decoded, DecodeImage(file));
  const Image image = WithChannels(decoded, frame->format == PixelFormat::kGrey ? 1 : 3);
  KILN_ASSIGN_OR_RETURN(const Tensor pixels,
                        Tensor::FromBytes({DType::kUInt8, input.type.shape},
                                          frame->Pack(FitTo(image, frame->width, frame->height, input.fit))));
  return CastTo(pixels, input.type.dtype).ViewAs(input.type);
}

// Real values are quantised for an input that has a scale, unless it takes pixels. Otherwise, unless both types are
// floats, every value must survive the change. 8-bit arrays hold pixels or quantised values, so they are refused for a
// float input.
StatusOr<Tensor> WithDTypeOf(const TensorInfo& input, const Tensor& array) {
  const bool takes_pixels =
      input.type.dtype == DType::kUInt8 && input.type.quantization == Quantization::PerTensor(1, 0);
  if (IsFloat(array.dtype()) && input.type.has_one_scale() && !takes_pixels) {
    return Quantize(CastTo(array, DType::kFloat32), input.type);
  }
  Tensor cast = CastTo(array, input.type.dtype);
  if (IsFloat(array.dtype()) && IsFloat(input.type.dtype)) return cast;
  const bool holds_bytes = array.dtype() == DType::kUInt8 || array.dtype() == DType::kInt8;
  if (!(holds_bytes && IsFloat(input.type.dtype)) && CastTo(cast, array.dtype()) == array)
    return cast.ViewAs(input.type);
  return Invalid(
      "the array holds %s, but %s. With --mean, --std or --normalize an input takes pixels, and without them "
      "real values",
      Name(array.dtype()), Describe(input));
}

bool SameButForOnes(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

Layout OtherLayout(Layout layout) { return layout == Layout::kNchw ? Layout::kNhwc : Layout::kNchw; }

Shape InOtherLayout(const TensorInfo& input) {
  if (input.layout == Layout::kNone) return input.type.shape;
  return Permute(input.type.shape, input.layout == Layout::kNchw ? NchwToNhwc() : NhwcToNchw());
}

StatusOr<Tensor> ParseSample(SampleKind kind, ByteView file, const TensorInfo& input) {
  if (kind == SampleKind::kImage) return FromImage(file, input);
  if (kind == SampleKind::kRaw) return WithContext(Tensor::FromBytes(input.type, file), "input " + Quoted(input.name));
  KILN_ASSIGN_OR_RETURN(const Tensor array, ParseNpy(file));
  return FromArray(array, input);
}

}  // namespace

SampleKind KindOf(const std::string& path) {
  if (IsPictureFile(path)) return SampleKind::kImage;
  const std::string suffix = absl::AsciiStrToLower(Utf8(NativePath(path).extension()));
  if (suffix == ".npy") return SampleKind::kNpy;
  return suffix == ".bin" ? SampleKind::kRaw : SampleKind::kOther;
}

StatusOr<Tensor> ReadSample(const std::string& path, const TensorInfo& input) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  return WithContext(ParseSample(KindOf(path), file, input), Printable(path));
}

bool IsOneSample(const Shape& shape, const TensorInfo& input) {
  return SameButForOnes(shape, input.type.shape) || SameButForOnes(shape, InOtherLayout(input));
}

StatusOr<Tensor> FromArray(const Tensor& array, const TensorInfo& input) {
  if (!IsOneSample(array.shape(), input)) return WrongShape(array.shape(), input);
  if (SameButForOnes(array.shape(), input.type.shape)) {
    return WithDTypeOf(input, array.ViewAs({array.dtype(), input.type.shape}));
  }
  const Tensor turned = array.ViewAs({array.dtype(), InOtherLayout(input)});
  return WithDTypeOf(input, ChangeLayout(turned, OtherLayout(input.layout), input.layout));
}

Status WrongShape(const Shape& shape, const TensorInfo& input) {
  return Invalid("the array has shape %s, but %s", ToString(shape), Describe(input));
}

// Zeros could flatter a kernel, and arbitrary bits could be subnormal floats, which are slow. An index stays at 0.
Tensor DummyInput(const TensorInfo& input) {
  if (input.default_value) return *input.default_value;
  const DType dtype = input.type.dtype;
  const float top = dtype == DType::kUInt8 || dtype == DType::kInt8 ? 127 : 1;
  Tensor values(TensorType{.shape = input.type.shape});
  std::ranges::generate(values.mutable_values<float>(),
                        [&, i = 0]() mutable { return top * static_cast<float>(i = (i + 37) % 101) / 101; });
  return CastTo(values, dtype);
}

Tensor ChangeLayout(const Tensor& tensor, Layout from, Layout to) {
  if (from == to || from == Layout::kNone || to == Layout::kNone) return tensor;
  return Transposed(tensor, to == Layout::kNchw ? NhwcToNchw() : NchwToNhwc());
}

}  // namespace kiln
