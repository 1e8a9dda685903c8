// What `kiln run -o` writes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/base/tensor.h"

namespace kiln::cli {

class ResultFolder {
 public:
  explicit ResultFolder(int64_t samples) : samples_(samples) {}

  /// `file` is empty unless the sample is one of a folder's. All samples' results have the same types.
  void Add(const std::string& file, std::span<const Tensor> results);

  /// Writes output_N.npy, and output_files.txt if the samples have names, in place of all that an earlier run left.
  Status Write(const std::string& directory, std::span<const std::string> sources) const;

 private:
  int64_t samples_;
  std::vector<Bytes> arrays_;  // A .npy file for each output.
  std::string names_;
};

}  // namespace kiln::cli
