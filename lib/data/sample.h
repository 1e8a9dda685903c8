// From what a file holds to what an input takes.
#pragma once

#include <string>

#include "kiln/base/net_info.h"
#include "kiln/base/tensor.h"

namespace kiln {

enum class SampleKind : uint8_t { kOther, kImage, kNpy, kRaw };

inline constexpr std::string_view kSampleKinds = "image (JPEG, PNG, WebP, BMP or PPM), .npy or .bin";

/// By the file's suffix, in any letter case.
SampleKind KindOf(const std::string& path);

/// Errors name the file.
StatusOr<Tensor> ReadSample(const std::string& path, const TensorInfo& input);

/// Whether an array of this shape is one sample.
bool IsOneSample(const Shape& shape, const TensorInfo& input);
StatusOr<Tensor> FromArray(const Tensor& array, const TensorInfo& input);
Status WrongShape(const Shape& shape, const TensorInfo& input);

}  // namespace kiln
