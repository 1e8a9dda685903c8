#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/base/net_info.h"
#include "kiln/base/tensor.h"

namespace kiln {

/// Samples for one input of a network, each brought to that input's exact type.
///
/// An image (.jpg, .jpeg, .png) is stretched to the input's size, and needs an input that takes pixels. A .npy has the
/// input's shape, with or without a batch of 1, in either layout if the shape tells which. A .bin is the input's bytes.
class Dataset {
 public:
  /// `path` is a folder tree with one sample to a file, or one file. Where the input's batch is 1, a lone .npy may have
  /// N in its place. Files in a folder are taken in the order of their names and read on demand.
  static StatusOr<Dataset> Open(const std::string& path, const TensorInfo& input);

  /// At least 1.
  size_t size() const { return stacked_ ? stacked_count_ : files_.size(); }
  /// Files in the folder that are not samples.
  size_t skipped() const { return skipped_; }

  /// Errors name the file.
  StatusOr<Tensor> Get(size_t index) const;

  /// The sample's class, if the folder that holds it is named by a number.
  std::optional<int64_t> label(size_t index) const;

 private:
  TensorInfo input_;
  std::vector<std::string> files_;
  std::optional<Tensor> stacked_;
  size_t stacked_count_ = 0;
  size_t skipped_ = 0;
};

/// A tensor of rank 4 in another layout. It is unchanged if either layout is kNone.
Tensor ChangeLayout(const Tensor& tensor, Layout from, Layout to);

}  // namespace kiln
