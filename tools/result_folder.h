// What `kiln run -o` writes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/base/net_info.h"

namespace kiln::cli {

class ResultFolder {
 public:
  explicit ResultFolder(const std::vector<TensorInfo>& outputs) : outputs_(outputs), data_(outputs.size()) {}

  /// `file` is empty unless the sample is one of a folder's.
  void Add(const std::string& file, std::span<const Tensor> results);

  /// Writes output_N.npy, and output_files.txt if the samples have names, in place of all that an earlier run left.
  Status Write(const std::string& directory, std::span<const std::string> sources) const;

 private:
  std::vector<TensorInfo> outputs_;
  std::vector<Bytes> data_;
  std::string names_;
  int64_t samples_ = 0;
};

}  // namespace kiln::cli
