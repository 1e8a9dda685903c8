#include <algorithm>
#include <filesystem>

#include <absl/strings/ascii.h>

#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "ncc.h"

namespace kiln::ncc {
namespace {

namespace fs = std::filesystem;

bool IsImage(const fs::path& path) {
  constexpr std::string_view kSuffixes[] = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm"};
  return std::ranges::count(kSuffixes, absl::AsciiStrToLower(path.extension().string())) > 0;
}

// Like nncase, this gives a model of one channel the blue one.
StatusOr<Tensor> ReadImage(const std::string& path, const Shape& shape) {
  if (shape.size() != 4 || shape[0] != 1 || (shape[1] != 1 && shape[1] != 3)) {
    return Invalid("the model takes %s, which is not one grey or colour image; use --dataset-format raw",
                   ToString(shape));
  }
  const TensorInfo colour{"image", {DType::kUInt8, {1, 3, shape[2], shape[3]}}, Layout::kNchw};
  KILN_ASSIGN_OR_RETURN(const Dataset file, Dataset::Open(std::span(&path, 1), std::span(&colour, 1)));
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> planes, file.Get(0));
  return Tensor::FromBytes({DType::kUInt8, shape}, planes[0].bytes().last(ElementCount(shape)));
}

}  // namespace

StatusOr<std::vector<std::string>> ListSamples(const Arguments& arguments) {
  if (arguments.dataset.empty()) return BadUsage("--dataset is needed: a folder of samples, or one sample");
  std::error_code error;
  std::vector<std::string> files;
  if (fs::is_directory(arguments.dataset, error)) {
    fs::recursive_directory_iterator entry(arguments.dataset, fs::directory_options::follow_directory_symlink, error);
    for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
      std::error_code ignored;
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->is_regular_file(ignored) && (arguments.raw_dataset || IsImage(entry->path()))) {
        files.push_back(entry->path().string());
      }
    }
  } else {
    files.push_back(arguments.dataset);
  }
  if (error) return Invalid("%s: cannot read: %s", Printable(arguments.dataset), error.message());
  if (files.empty()) {
    return Invalid("%s: the folder has no %s", Printable(arguments.dataset),
                   arguments.raw_dataset ? "files" : "images; for other files use --dataset-format raw");
  }
  std::ranges::sort(files);
  return files;
}

StatusOr<Tensor> ReadSample(const std::string& path, const Arguments& arguments, const Shape& shape, DType raw_type) {
  if (!arguments.raw_dataset) return ReadImage(path, shape);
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
