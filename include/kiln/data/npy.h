// NumPy's .npy format.
#pragma once

#include <string>

#include "kiln/base/tensor.h"

namespace kiln {

/// Reads either element order and byte order. float16 becomes float32.
StatusOr<Tensor> ParseNpy(ByteView file);

/// The same from a file. Errors name it.
StatusOr<Tensor> ReadNpy(const std::string& path);

/// A quantised tensor is written as its stored integers.
Bytes ToNpy(const Tensor& tensor);

}  // namespace kiln
