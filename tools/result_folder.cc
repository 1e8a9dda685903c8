#include "result_folder.h"

#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/npy.h"

namespace kiln::cli {
namespace {

// Several samples take the place of a batch of 1, or else get an axis of their own.
Shape Stacked(Shape shape, int64_t samples) {
  if (samples == 1) return shape;
  if (shape.empty() || shape[0] != 1) shape.insert(shape.begin(), 1);
  shape[0] = samples;
  return shape;
}

// NumPy leaves no space before the end of a shape, and Kiln does.
bool IsWrittenByKiln(const std::string& path) {
  const Bytes file = ReadFile(path).value_or(Bytes());
  const std::string_view header = AsText(file).substr(0, AsText(file).find('}'));
  return header.ends_with(", ), ") || header.ends_with("(), ");
}

}  // namespace

void ResultFolder::Add(const std::string& file, std::span<const Tensor> results) {
  types_.resize(results.size());
  data_.resize(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    types_[i] = results[i].type();
    AppendBytes(data_[i], results[i].bytes());
  }
  if (!file.empty()) names_ += Printable(file) + "\n";
  ++samples_;
}

Status ResultFolder::Write(const std::string& directory, std::span<const std::string> sources) const {
  const auto path_of = [&](size_t output) { return Formatted("%s/output_%d.npy", directory, output); };
  std::vector<Bytes> arrays(types_.size());
  std::vector<std::pair<std::string, ByteView>> files;
  for (size_t i = 0; i < types_.size(); ++i) {
    const TensorType type{types_[i].dtype, Stacked(types_[i].shape, samples_)};
    KILN_ASSIGN_OR_RETURN(const Tensor output, Tensor::FromBytes(type, data_[i]));
    files.emplace_back(path_of(i), arrays[i] = ToNpy(output));
  }

  std::error_code error;
  std::vector<std::string> stale;
  for (size_t i = types_.size(); std::filesystem::exists(NativePath(path_of(i)), error); ++i)
    stale.push_back(path_of(i));
  const std::string list = directory + "/output_files.txt";
  if (std::filesystem::exists(NativePath(list), error)) stale.push_back(list);
  for (const std::string& path : stale) {
    if (IsWrittenByKiln(path == list ? path_of(0) : path)) continue;
    return BadUsage("%s is not from Kiln, and would pass for a result; move it, or choose another folder",
                    Quoted(path));
  }
  if (!names_.empty()) {
    std::erase(stale, list);
    files.emplace_back(list, AsBytes(names_));
  }
  for (const auto& [path, bytes] : files) KILN_RETURN_IF_ERROR(CheckNotAnInput(path, sources));
  for (const std::string& path : stale) KILN_RETURN_IF_ERROR(CheckNotAnInput(path, sources));

  std::filesystem::create_directories(NativePath(directory), error);  // Writing reports a failure.
  KILN_RETURN_IF_ERROR(WriteFiles(files));
  for (const std::string& path : stale) {
    std::filesystem::remove(NativePath(path), error);
    if (error) return FileError(path, "remove this earlier result", error);
  }
  return OkStatus();
}

}  // namespace kiln::cli
