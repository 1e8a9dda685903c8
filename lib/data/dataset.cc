#include "kiln/data/dataset.h"

#include <algorithm>
#include <filesystem>

#include "data/labels.h"
#include "data/npy_stack.h"
#include "data/sample.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

Status CannotRead(const std::string& path, std::error_code error) {
  return absl::NotFoundError(Formatted("%s: cannot read: %s", Printable(path), error.message()));
}

StatusOr<std::vector<std::string>> ListSamples(const std::string& folder, size_t& skipped) {
  std::vector<std::string> files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    // Hidden files include the "._name.jpg" companions that macOS leaves, and hidden folders hold thumbnails.
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (hidden) entry.disable_recursion_pending();
    if (std::error_code ignored; entry->is_directory(ignored)) continue;
    if (hidden || KindOf(entry->path()) == SampleKind::kOther) {
      ++skipped;
    } else {
      files.push_back(entry->path().string());
    }
  }
  if (error) return CannotRead(folder, error);
  if (files.empty()) return Invalid("%s: the folder has no %s file", Printable(folder), kSampleKinds);
  std::ranges::sort(files);
  return files;
}

// The entry of `folder` that holds one input's samples.
std::optional<std::string> PartFor(const std::string& folder, const TensorInfo& input, size_t index) {
  std::error_code error;
  std::vector<fs::path> entries(fs::directory_iterator(folder, error), fs::directory_iterator{});
  std::ranges::sort(entries);
  for (const std::string& name : {input.name, Formatted("input_%d", index)}) {
    for (const fs::path& entry : entries) {
      if ((KindOf(entry) == SampleKind::kOther ? entry.filename() : entry.stem()) == name) return entry.string();
    }
  }
  return std::nullopt;
}

StatusOr<std::vector<std::string>> PathForEachInput(std::span<const std::string> paths,
                                                    std::span<const TensorInfo> inputs) {
  if (paths.size() == inputs.size()) return std::vector(paths.begin(), paths.end());
  std::vector<std::string> parts;
  std::vector<std::string> wanted;
  for (size_t i = 0; i < inputs.size(); ++i) {
    wanted.push_back(Formatted("%s as %s", Quoted(inputs[i].name), ToString(inputs[i].type)));
    if (paths.size() != 1) continue;
    if (std::optional<std::string> part = PartFor(paths[0], inputs[i], i)) parts.push_back(*std::move(part));
  }
  if (!parts.empty() && parts.size() == inputs.size()) return parts;
  return BadUsage("give one file or folder for each input of the network%s: %s",
                  inputs.size() > 1 ? ", or one folder that has an entry named after each" : "",
                  inputs.empty() ? "it has none" : Join(wanted, ", "));
}

}  // namespace

StatusOr<Dataset::Source> Dataset::OpenSource(const std::string& path, const TensorInfo& input) {
  Source source{.path = path, .size = 1, .read = [path, input](size_t) { return ReadSample(path, input); }};
  std::error_code error;
  if (fs::is_directory(path, error)) {
    KILN_ASSIGN_OR_RETURN(source.files, ListSamples(path, source.skipped));
    source.size = source.files.size();
    source.read = [files = source.files, input](size_t index) { return ReadSample(files[index], input); };
    return source;
  }
  if (error) return CannotRead(path, error);
  if (KindOf(path) == SampleKind::kOther)
    return Invalid("%s: a sample must be an %s file", Printable(path), kSampleKinds);
  if (KindOf(path) != SampleKind::kNpy) return source;

  KILN_ASSIGN_OR_RETURN(const NpyStack stack, NpyStack::Open(path));
  const Shape& shape = stack.shape();
  if (IsOneSample(shape, input)) return source;
  if (shape.empty() || shape[0] == 0 || !IsOneSample({shape.begin() + 1, shape.end()}, input)) {
    return WithContext(WrongShape(shape, input), Printable(path));
  }
  source.size = shape[0];
  source.read = [stack, path, input](size_t index) -> StatusOr<Tensor> {
    KILN_ASSIGN_OR_RETURN(const Tensor array, stack.Read(static_cast<int64_t>(index)));
    return WithContext(FromArray(array, input), Printable(path));
  };
  return source;
}

StatusOr<Dataset> Dataset::Open(std::span<const std::string> paths, std::span<const TensorInfo> inputs) {
  return Guarded([&]() -> StatusOr<Dataset> {
    size_t given = inputs.size();
    while (given > paths.size() && inputs[given - 1].default_value) --given;
    KILN_ASSIGN_OR_RETURN(const std::vector<std::string> parts, PathForEachInput(paths, inputs.first(given)));
    Dataset dataset;
    for (size_t i = 0; i < parts.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(dataset.sources_.emplace_back(), OpenSource(parts[i], inputs[i]));
      if (dataset.sources_[i].size != dataset.size()) {
        return Invalid("%s has %d samples, but %s has %d", Printable(parts[i]), dataset.sources_[i].size,
                       Printable(parts[0]), dataset.size());
      }
    }
    for (const TensorInfo& input : inputs.subspan(given)) {
      const auto read = [value = input.default_value.value_or(Tensor())](size_t) { return value; };
      dataset.sources_.push_back({.size = dataset.size(), .read = read});
    }
    return dataset;
  });
}

size_t Dataset::skipped() const {
  size_t total = 0;
  for (const Source& source : sources_) total += source.skipped;
  return total;
}

std::vector<std::string> Dataset::Files() const {
  std::vector<std::string> files;
  for (const Source& source : sources_) {
    files.insert(files.end(), source.files.begin(), source.files.end());
    if (source.files.empty() && !source.path.empty()) files.push_back(source.path);
  }
  return files;
}

StatusOr<std::vector<Tensor>> Dataset::Get(size_t index) const {
  return Guarded([&]() -> StatusOr<std::vector<Tensor>> {
    if (index >= size()) return BadUsage("there is no sample %d among %d", index, size());
    std::vector<Tensor> sample;
    for (const Source& source : sources_) {
      KILN_ASSIGN_OR_RETURN(sample.emplace_back(), source.read(index));
    }
    return sample;
  });
}

StatusOr<std::vector<int64_t>> Dataset::Labels(const std::string& labels) const {
  return Guarded([&]() -> StatusOr<std::vector<int64_t>> {
    if (sources_.empty()) return Invalid("a network without inputs has no labelled samples");
    const Source& source = sources_.front();
    if (KindOf(labels) == SampleKind::kNpy || (source.files.empty() && !labels.empty())) {
      return ReadClassList(labels, size());
    }
    if (source.files.empty()) return Invalid("%s: give --labels, with each sample's class", Printable(source.path));
    return ClassesOfFolders(source.path, source.files, labels);
  });
}

}  // namespace kiln
