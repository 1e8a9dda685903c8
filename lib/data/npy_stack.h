#pragma once

#include <optional>
#include <string>

#include "kiln/base/tensor.h"

namespace kiln {

struct NpyHeader {
  /// "<f4" and so on.
  std::string descriptor;
  bool fortran_order = false;
  Shape shape;
  int64_t data_offset = 0;
};

/// A .npy file, read one index of its first axis at a time so that its size does not matter. Errors name the file.
class NpyStack {
 public:
  static StatusOr<NpyStack> Open(const std::string& path);

  const std::string& descriptor() const { return header_.descriptor; }
  const Shape& shape() const { return header_.shape; }
  StatusOr<Tensor> Read(int64_t index) const;

 private:
  std::string path_;
  NpyHeader header_;
  int64_t slice_bytes_ = 0;
  std::optional<Tensor> whole_;  // In Fortran order a slice is spread over the whole file.
};

}  // namespace kiln
