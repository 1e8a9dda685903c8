// NumPy's .npy format.
#pragma once

#include <string>

#include "kiln/base/tensor.h"

namespace kiln {

/// Reads either element order and byte order. float16 becomes float32.
StatusOr<Tensor> ParseNpy(ByteView file);

/// The same from a file. Errors name it.
StatusOr<Tensor> ReadNpy(const std::string& path);

/// From the header alone. A stack of samples may be over the limit for one tensor.
StatusOr<TensorType> ReadNpyType(const std::string& path);

/// A file's header, to which the caller appends the values.
Bytes StartNpy(const TensorType& type);
/// A quantised tensor is written as its stored integers.
Bytes ToNpy(const Tensor& tensor);

}  // namespace kiln
