#include <algorithm>

#include "../console.h"
#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/data/folder.h"
#include "kiln/data/image_file.h"
#include "ncc.h"

namespace kiln::ncc {
namespace {

// A model of one channel gets the blue one from nncase 0.2. From 0.1 it gets luminance to calibrate, and red to infer.
StatusOr<Tensor> ReadImage(const std::string& path, const Arguments& arguments, const Shape& shape) {
  if (shape.size() != 4 || shape[0] != 1 || (shape[1] != 1 && shape[1] != 3)) {
    return Invalid("the model takes %s, which is not one grey or colour image; use --dataset-format raw",
                   ToString(shape));
  }
  const bool is_first_version = arguments.kmodel_version == 3;
  const int64_t channels = is_first_version && !arguments.infers ? shape[1] : 3;
  const TensorInfo picture{"image", {DType::kUInt8, {1, channels, shape[2], shape[3]}}, Layout::kNchw};
  KILN_ASSIGN_OR_RETURN(const Dataset file, Dataset::Open(std::span(&path, 1), std::span(&picture, 1)));
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> planes, file.Get(0));
  const ByteView all = planes[0].bytes();
  const size_t size = ElementCount(shape);
  return Tensor::FromBytes({DType::kUInt8, shape}, is_first_version ? all.first(size) : all.last(size));
}

}  // namespace

StatusOr<std::vector<std::string>> ListSamples(const Arguments& arguments) {
  if (arguments.dataset.empty()) return BadUsage("--dataset is needed: a folder of samples, or one sample");
  if (std::error_code missing; !std::filesystem::is_directory(NativePath(arguments.dataset), missing))
    return std::vector{arguments.dataset};
  const auto is_sample = [&](const std::string& file) { return arguments.raw_dataset || IsPictureFile(file); };
  KILN_ASSIGN_OR_RETURN(FolderListing listing, ListFolder(arguments.dataset, is_sample));
  if (listing.files.empty()) {
    return Invalid("%s: the folder has no %s", Printable(arguments.dataset),
                   arguments.raw_dataset ? "files" : "images; for other files use --dataset-format raw");
  }
  cli::NoteSkipped(listing.skipped);
  return std::move(listing.files);
}

StatusOr<Tensor> ReadSample(const std::string& path, const Arguments& arguments, const Shape& shape, DType raw_type) {
  if (!arguments.raw_dataset) return ReadImage(path, arguments, shape);
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  return WithContext(Tensor::FromBytes({raw_type, shape}, file), Printable(path));
}

Tensor ToReal(const Tensor& sample, const Arguments& arguments) {
  const float full_scale = sample.dtype() == DType::kUInt8 ? 255 : 1;
  const Tensor values = CastTo(sample, DType::kFloat32);
  Tensor real(values.type());
  std::ranges::transform(values.values<float>(), real.mutable_values<float>().begin(),
                         [&](float x) { return (x / full_scale - arguments.mean) / arguments.deviation; });
  return real;
}

}  // namespace kiln::ncc
