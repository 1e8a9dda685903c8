#include "kiln/data/dataset.h"

#include <algorithm>
#include <numeric>

#include "data/labels.h"
#include "data/npy_stack.h"
#include "data/sample.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

// The positions of the files when the numbers in their names are compared by value, so that 2 comes before 10.
std::vector<size_t> NumericOrder(const std::vector<std::string>& files, size_t count) {
  constexpr size_t kDigits = 24;
  std::vector<std::string> keys;
  for (const std::string& file : files) {
    std::string& key = keys.emplace_back();
    for (size_t i = 0; i < file.size();) {
      const size_t digits = std::min(file.find_first_not_of("0123456789", i), file.size()) - i;
      if (digits > 0) key.append(kDigits - std::min(digits, kDigits), '0');
      key.append(file, i, std::max<size_t>(digits, 1));
      i += std::max<size_t>(digits, 1);
    }
  }
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (!keys.empty()) std::ranges::stable_sort(order, {}, [&](size_t i) -> const std::string& { return keys[i]; });
  return order;
}

// Samples are paired by position, which must not depend on how names are sorted. A list or a stack has no files.
Status CheckPairing(const std::vector<std::string>& a, const std::vector<std::string>& b, size_t count,
                    const std::string& other) {
  const std::vector<size_t> order = NumericOrder(a, count), other_order = NumericOrder(b, count);
  if (order == other_order) return OkStatus();
  const bool is_a = !std::ranges::is_sorted(order);
  const auto early = std::ranges::is_sorted_until(is_a ? order : other_order);
  const std::vector<std::string>& files = is_a ? a : b;
  return Invalid(
      "%s comes before %s as text but after it by number, so it is unclear what in %s goes with each; pad the numbers "
      "in the names with zeros",
      Printable(files[early[0]]), Printable(files[early[-1]]), Printable(other));
}

// The entry of `folder` that holds one input's samples.
std::optional<std::string> PartFor(const std::string& folder, const TensorInfo& input, size_t index) {
  std::error_code error;
  std::vector<fs::path> entries(fs::directory_iterator(NativePath(folder), error), fs::directory_iterator{});
  std::ranges::sort(entries);
  for (const std::string& name : {input.name, Formatted("input_%d", index)}) {
    for (const fs::path& entry : entries) {
      if (Utf8(KindOf(Utf8(entry)) == SampleKind::kOther ? entry.filename() : entry.stem()) == name) return Utf8(entry);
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
  if (fs::is_directory(NativePath(path), error)) {
    const auto is_sample = [](const std::string& file) { return KindOf(file) != SampleKind::kOther; };
    KILN_ASSIGN_OR_RETURN(FolderListing listing, ListFolder(path, is_sample));
    if (listing.files.empty()) return Invalid("%s: the folder has no %s file", Printable(path), kSampleKinds);
    source.files = std::move(listing.files);
    source.skipped = listing.skipped;
    source.size = source.files.size();
    source.read = [files = source.files, input](size_t index) { return ReadSample(files[index], input); };
    return source;
  }
  if (error) return FileError(path, "read", error);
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

StatusOr<Dataset> Dataset::OpenAsGiven(std::span<const std::string> paths, std::span<const TensorInfo> inputs) {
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
    KILN_RETURN_IF_ERROR(CheckPairing(dataset.sources_[0].files, dataset.sources_[i].files, dataset.size(), parts[i]));
  }
  for (const TensorInfo& input : inputs.subspan(given)) {
    const auto read = [value = input.default_value.value_or(Tensor())](size_t) { return value; };
    dataset.sources_.push_back({.size = dataset.size(), .read = read});
  }
  return dataset;
}

void Dataset::JoinInBatches(std::span<const TensorInfo> inputs) {
  const int64_t batch = inputs[0].type.shape[0];
  pictures_ = std::make_shared<Dataset>(*this);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Source single = sources_[i];
    sources_[i].size = CeilDiv(static_cast<int64_t>(single.size), batch);
    for (size_t k = 0; k < single.files.size(); k += batch) sources_[i].files[k / batch] = single.files[k];
    if (!single.files.empty()) sources_[i].files.resize(sources_[i].size);
    if (inputs[i].default_value) continue;
    sources_[i].read = [single, batch, type = inputs[i].type](size_t index) -> StatusOr<Tensor> {
      Bytes joined;
      for (int64_t k = 0; k < batch; ++k) {
        KILN_ASSIGN_OR_RETURN(const Tensor picture, single.read((index * batch + k) % single.size));
        AppendBytes(joined, picture.bytes());
      }
      return Tensor::FromBytes(type, joined);
    };
  }
}

StatusOr<Dataset> Dataset::Open(std::span<const std::string> paths, std::span<const TensorInfo> inputs) {
  return Guarded([&]() -> StatusOr<Dataset> {
    const int64_t batch = inputs.empty() || inputs[0].layout == Layout::kNone ? 1 : inputs[0].type.shape[0];
    if (const auto single = batch > 1 ? OneOfBatch(inputs, batch) : std::nullopt) {
      StatusOr<Dataset> pictures = OpenAsGiven(paths, *single);
      if (pictures.ok() && (KindOf(pictures->FileOf(0, 0)) == SampleKind::kImage || pictures->Get(0).ok())) {
        pictures->JoinInBatches(inputs);
        return pictures;
      }
    }
    return OpenAsGiven(paths, inputs);
  });
}

std::optional<std::vector<TensorInfo>> OneOfBatch(std::span<const TensorInfo> tensors, int64_t batch) {
  std::vector<TensorInfo> single(tensors.begin(), tensors.end());
  for (TensorInfo& tensor : single) {
    if (tensor.default_value) continue;
    const std::optional<Quantization>& encoding = tensor.type.quantization;
    if (tensor.type.shape.empty() || tensor.type.shape[0] != batch ||
        (encoding && encoding->per_axis() && encoding->axis == 0))
      return std::nullopt;
    tensor.type.shape[0] = 1;
  }
  return single;
}

size_t Dataset::skipped() const {
  size_t total = 0;
  for (const Source& source : sources_) total += source.skipped;
  return total;
}

std::vector<std::string> Dataset::Files() const {
  if (pictures_ != nullptr) return pictures_->Files();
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

StatusOr<std::vector<int64_t>> Dataset::Labels(const std::string& labels, std::optional<ClassScores> scores) const {
  return Guarded([&]() -> StatusOr<std::vector<int64_t>> {
    if (sources_.empty()) return Invalid("a network without inputs has no labelled samples");
    const Source& source = sources_.front();
    if (!is_folder() && labels.empty())
      return Invalid("%s: give --labels, with each sample's class", Printable(source.path));
    const bool is_list = KindOf(labels) == SampleKind::kNpy || !is_folder();
    if (is_list) KILN_RETURN_IF_ERROR(CheckPairing(source.files, {}, size(), labels));
    KILN_ASSIGN_OR_RETURN(
        std::vector<int64_t> classes,
        is_list ? ReadClassList(labels, size()) : ClassesOfFolders(source.path, source.files, labels, scores));
    for (size_t i = 0; scores && i < classes.size(); ++i) {
      const int64_t first = -scores->offset.value_or(0), last = first + scores->count - 1;
      if (classes[i] >= first && classes[i] <= last) continue;
      return Invalid(
          "%s: class %d is out of range, since the network scores classes %d to %d; if the labels count from "
          "another number, give --label-offset",
          Printable(is_list ? labels : source.files[i]), classes[i], first, last);
    }
    return classes;
  });
}

}  // namespace kiln
