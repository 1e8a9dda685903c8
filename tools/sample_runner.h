// Runs a network on the samples of a data set. A batch of pictures runs as one, and is shown picture by picture.
#pragma once

#include "kiln/data/dataset.h"
#include "kiln/runtime/program.h"

namespace kiln::cli {

class SampleRunner {
 public:
  struct Sample {
    std::vector<Tensor> inputs, outputs;
  };

  /// How to count a single array that holds exactly one batch.
  enum class WholeBatch : bool { kOneSample, kPictures };

  /// `inputs` are the program's, with any other defaults or fit. Errors of a run name `file`.
  static StatusOr<SampleRunner> Open(std::string file, const Program& program, std::vector<TensorInfo> inputs,
                                     std::span<const std::string> paths, WholeBatch whole = WholeBatch::kPictures);

  const std::string& file() const { return file_; }
  /// These two describe single samples, not batches.
  const NetInfo& info() const { return info_; }
  const Dataset& dataset() const { return batch_ > 1 ? *batches_.pictures() : batches_; }

  /// Whether a sample's outputs are the boxes of one picture, and not those of a whole batch.
  bool GivesBoxesOfOnePicture() const;

  /// Samples are taken in order.
  StatusOr<Sample> Run(size_t index);

 private:
  SampleRunner(std::string file, NetInfo info, Dataset batches, Session session)
      : file_(std::move(file)), info_(std::move(info)), batches_(std::move(batches)), session_(std::move(session)) {}

  std::string file_;
  NetInfo info_;
  Dataset batches_;
  Session session_;
  int64_t batch_ = 1;
  Sample last_;
};

}  // namespace kiln::cli
