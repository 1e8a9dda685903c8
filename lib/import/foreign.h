#pragma once

#include <string_view>

#include "kiln/base/bytes.h"

namespace kiln {

inline constexpr std::string_view kGitLfsPointer = "version https://git-lfs";

/// If the bytes are of a kind that people mistake for an ONNX, TFLite or Caffe model, what they are and what to do.
/// Otherwise empty.
std::string_view DescribeForeignFile(ByteView bytes);

}  // namespace kiln
