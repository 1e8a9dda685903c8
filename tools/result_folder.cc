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

// Kiln ends a header's shape with ", )", which NumPy never writes.
bool IsWrittenByKiln(const std::string& path) {
  const MappedFile file = MapFile(path).value_or(MappedFile());
  const std::string_view header = AsText(file.bytes).substr(0, AsText(file.bytes).find('}'));
  return header.ends_with(", ), ") || header.ends_with("(), ");
}

}  // namespace

void ResultFolder::Add(const std::string& file, std::span<const Tensor> results) {
  for (size_t i = arrays_.size(); i < results.size(); ++i) {
    Bytes& array = arrays_.emplace_back(StartNpy({results[i].dtype(), Stacked(results[i].shape(), samples_)}));
    array.reserve(array.size() + samples_ * results[i].bytes().size());
  }
  for (size_t i = 0; i < results.size(); ++i) AppendBytes(arrays_[i], results[i].bytes());
  if (!file.empty()) names_ += Printable(file) + "\n";
}

Status ResultFolder::Write(const std::string& directory, std::span<const std::string> sources) const {
  const auto path_of = [&](size_t output) { return Formatted("%s/output_%d.npy", directory, output); };
  std::vector<std::pair<std::string, ByteView>> files;
  for (size_t i = 0; i < arrays_.size(); ++i) files.emplace_back(path_of(i), arrays_[i]);

  std::error_code error;
  std::vector<std::string> stale;
  for (size_t i = arrays_.size(); std::filesystem::exists(NativePath(path_of(i)), error); ++i)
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
