#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/base/net_info.h"
#include "kiln/base/tensor.h"

namespace kiln {

/// A classifier's output.
struct ClassScores {
  int64_t count;
  /// The class is the index of the top score minus this, if the user has said so.
  std::optional<int64_t> offset;
};

/// An object in a picture.
struct LabelledBox {
  int64_t class_index;
  /// Left, top, right and bottom, as fractions of the picture's width and height.
  std::array<float, 4> box;
};

/// From a text file with a name on each line, in the order of the classes or with their numbers.
StatusOr<std::vector<std::string>> ReadClassFile(const std::string& path);

/// Samples for a network, read on demand and brought to its inputs' exact types.
///
/// An image (JPEG, PNG, WebP, BMP or PPM) is fitted to the input as its TensorInfo says, and needs an input that takes
/// pixels. A .npy has the input's shape, give or take axes of size 1, in either layout if the shape tells which. A .bin
/// is the input's bytes. Single pictures for an input that is a batch are taken so many at a time, and the last batch
/// is filled from the first pictures.
class Dataset {
 public:
  /// There is a path for each input: a folder tree with one sample to a file, taken in the order of their names, or one
  /// file. A lone .npy may stack samples along its first axis. One folder may also serve several inputs, if it holds
  /// such a folder or .npy for each, called by the input's name or input_0, input_1 and so on. Inputs that
  /// have defaults may be left off the end.
  static StatusOr<Dataset> Open(std::span<const std::string> paths, std::span<const TensorInfo> inputs);

  /// At least 1.
  size_t size() const { return sources_.empty() ? 1 : sources_.front().size; }
  /// Files in the folders that are not samples.
  size_t skipped() const;
  /// Whether each sample of the first input has a file of its own in a folder.
  bool is_folder() const { return !sources_.empty() && !sources_.front().files.empty(); }

  /// If the inputs are a batch of pictures and the files can be read one picture at a time, those. Otherwise null.
  const Dataset* pictures() const { return pictures_.get(); }

  /// One tensor for each input. Errors name the file. Any number of threads may call it at once.
  StatusOr<std::vector<Tensor>> Get(size_t index) const;

  /// Every file that samples come from.
  std::vector<std::string> Files() const;

  /// The file that a sample of one input comes from. Empty for a default.
  const std::string& FileOf(size_t index, size_t input) const {
    return sources_[input].files.empty() ? sources_[input].path : sources_[input].files[index];
  }

  /// Each sample's class, from the name of its folder: a number, or a line of the text file `labels`. If that is empty,
  /// a labels.txt in or beside the data is used. `labels` may also be a .npy that lists the classes. With
  /// `scores`, labels that cannot be that network's are an error.
  StatusOr<std::vector<int64_t>> Labels(const std::string& labels, std::optional<ClassScores> scores = {}) const;

  /// Each picture's objects, from a text file of its name in YOLO's format. That is in the folder `labels` or, if this
  /// is empty, beside the picture or with `labels` for `images` in its path. A picture without a file has no objects.
  /// The result is empty if no picture has one. `classes` and `keypoints` are the detector's.
  StatusOr<std::vector<std::vector<LabelledBox>>> Boxes(const std::string& labels, int64_t classes,
                                                        int64_t keypoints) const;

 private:
  // The samples of one input.
  struct Source {
    std::string path;
    std::vector<std::string> files;  // Empty unless `path` is a folder.
    size_t size = 0, skipped = 0;
    std::function<StatusOr<Tensor>(size_t index)> read;
  };
  static StatusOr<Source> OpenSource(const std::string& path, const TensorInfo& input);
  static StatusOr<Dataset> OpenAsGiven(std::span<const std::string> paths, std::span<const TensorInfo> inputs);
  void JoinInBatches(std::span<const TensorInfo> inputs);

  std::vector<Source> sources_;
  std::shared_ptr<const Dataset> pictures_;
};

/// The same tensors for a batch of 1, or nothing unless all have `batch` as their first axis. Inputs with defaults are
/// left as they are.
std::optional<std::vector<TensorInfo>> OneOfBatch(std::span<const TensorInfo> tensors, int64_t batch);

/// For timing: the default, or small values that vary.
Tensor DummyInput(const TensorInfo& input);

/// A tensor of rank 4 in another layout. It is unchanged if either layout is kNone.
Tensor ChangeLayout(const Tensor& tensor, Layout from, Layout to);

}  // namespace kiln
