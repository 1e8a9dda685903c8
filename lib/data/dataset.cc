#include "kiln/data/dataset.h"

#include <algorithm>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include "data/image.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/npy.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

enum class FileKind : uint8_t { kOther, kImage, kNpy, kRaw };

FileKind KindOf(const fs::path& path) {
  const std::string suffix = absl::AsciiStrToLower(path.extension().string());
  if (suffix == ".jpg" || suffix == ".jpeg" || suffix == ".png") return FileKind::kImage;
  if (suffix == ".npy") return FileKind::kNpy;
  return suffix == ".bin" ? FileKind::kRaw : FileKind::kOther;
}

std::string Describe(const TensorInfo& input) {
  return StrFormat("input %s takes %s", Quoted(input.name), ToString(TensorType{input.type.dtype, input.type.shape}));
}

bool HasBatchOfOne(const TensorInfo& input) { return !input.type.shape.empty() && input.type.shape[0] == 1; }

StatusOr<Tensor> FromImage(ByteView file, const TensorInfo& input) {
  const bool planar = input.layout == Layout::kNchw;
  const Shape nhwc = planar ? Permute(input.type.shape, NchwToNhwc()) : input.type.shape;
  if (input.layout == Layout::kNone || nhwc[0] != 1 || (nhwc[3] != 1 && nhwc[3] != 3) || ElementCount(nhwc) == 0) {
    return Invalid("%s, which is not one grey or colour image; give a .npy or .bin file", Describe(input));
  }
  if (input.type.dtype != DType::kUInt8) {
    return Invalid(
        "%s, and nothing says how pixels become its values; give the source model --normalize 0to1, n1to1 or "
        "imagenet, or --mean and --std (0 and 1 for raw pixels)",
        Describe(input));
  }
  KILN_ASSIGN_OR_RETURN(const Image decoded, DecodeImage(file));
  const Image image = Resize(nhwc[3] == 1 ? ToGrey(decoded) : decoded, nhwc[2], nhwc[1]);
  return ChangeLayout(Tensor::Of(nhwc, image.pixels), Layout::kNhwc, input.layout).ViewAs(input.type);
}

// Real values are quantised for an input that has a scale, unless it takes pixels. Otherwise every value must survive
// the change of element type.
StatusOr<Tensor> WithDTypeOf(const TensorInfo& input, const Tensor& array) {
  const bool takes_pixels =
      input.type.dtype == DType::kUInt8 && input.type.quantization == Quantization::PerTensor(1, 0);
  if (array.dtype() == DType::kFloat32 && input.type.has_one_scale() && !takes_pixels) {
    return Quantize(array, input.type.WithShape(array.shape()));
  }
  Tensor cast = CastTo(array, input.type.dtype);
  const bool pixels_for_reals = array.dtype() == DType::kUInt8 && input.type.dtype == DType::kFloat32;
  if (!pixels_for_reals && CastTo(cast, array.dtype()) == array) return cast;
  return Invalid(
      "the array holds %s, but %s. With --mean, --std or --normalize an input takes pixels, and without them "
      "real values",
      Name(array.dtype()), Describe(input));
}

// The array as whole samples in the input's layout and element type. Its first axis counts them if there are several.
StatusOr<Tensor> FitArray(const Tensor& array, const TensorInfo& input, bool may_be_stacked) {
  const Shape& wanted = input.type.shape;
  const bool lacks_batch = HasBatchOfOne(input) && array.shape().size() + 1 == wanted.size();
  const Tensor samples =
      lacks_batch ? array.ViewAs(array.type().WithShape(WithRank(array.shape(), wanted.size()))) : array;
  const auto fits = [&](Shape shape) {
    if (may_be_stacked && HasBatchOfOne(input) && !shape.empty() && shape[0] > 0) shape[0] = 1;
    return shape == wanted;
  };
  if (fits(samples.shape())) return WithDTypeOf(input, samples);
  if (input.layout != Layout::kNone && samples.type().rank() == 4) {
    const Layout other = input.layout == Layout::kNchw ? Layout::kNhwc : Layout::kNchw;
    const Tensor turned = ChangeLayout(samples, other, input.layout);
    if (fits(turned.shape())) return WithDTypeOf(input, turned);
  }
  return Invalid("the array has shape %s, but %s", ToString(array.shape()), Describe(input));
}

StatusOr<Tensor> ParseSample(FileKind kind, ByteView file, const TensorInfo& input) {
  if (kind == FileKind::kImage) return FromImage(file, input);
  if (kind == FileKind::kRaw) return WithContext(Tensor::FromBytes(input.type, file), "input " + Quoted(input.name));
  KILN_ASSIGN_OR_RETURN(const Tensor array, ParseNpy(file));
  KILN_ASSIGN_OR_RETURN(const Tensor sample, FitArray(array, input, false));
  return sample.ViewAs(input.type);
}

}  // namespace

Tensor ChangeLayout(const Tensor& tensor, Layout from, Layout to) {
  if (from == to || from == Layout::kNone || to == Layout::kNone) return tensor;
  return Transposed(tensor, to == Layout::kNchw ? NhwcToNchw() : NchwToNhwc());
}

StatusOr<Dataset> Dataset::Open(const std::string& path, const TensorInfo& input) {
  return Guarded([&]() -> StatusOr<Dataset> {
    Dataset dataset;
    dataset.input_ = input;
    std::error_code error;
    if (fs::is_directory(path, error)) {
      fs::recursive_directory_iterator entry(path, fs::directory_options::follow_directory_symlink, error);
      for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
        // Hidden files include the "._name.jpg" companions that macOS leaves, and hidden folders hold thumbnails.
        const bool hidden = entry->path().filename().string().starts_with('.');
        if (hidden) entry.disable_recursion_pending();
        if (std::error_code ignored; entry->is_directory(ignored)) continue;
        if (hidden || KindOf(entry->path()) == FileKind::kOther) {
          ++dataset.skipped_;
        } else {
          dataset.files_.push_back(entry->path().string());
        }
      }
      if (!error && dataset.files_.empty())
        return Invalid("%s: the folder has no .jpg, .png, .npy or .bin files", Printable(path));
    } else if (!error) {
      if (KindOf(path) == FileKind::kOther)
        return Invalid("%s: a sample must be a .jpg, .png, .npy or .bin file", Printable(path));
      dataset.files_ = {path};
    }
    if (error) return absl::NotFoundError(StrFormat("%s: cannot read: %s", Printable(path), error.message()));
    std::ranges::sort(dataset.files_);

    if (dataset.files_[0] == path && KindOf(path) == FileKind::kNpy) {
      KILN_ASSIGN_OR_RETURN(const Tensor array, ReadNpy(path));
      KILN_ASSIGN_OR_RETURN(const Tensor samples, WithContext(FitArray(array, input, true), Printable(path)));
      dataset.stacked_ = samples;
      dataset.stacked_count_ = HasBatchOfOne(input) ? samples.shape()[0] : 1;
    }
    return dataset;
  });
}

StatusOr<Tensor> Dataset::Get(size_t index) const {
  return Guarded([&]() -> StatusOr<Tensor> {
    if (index >= size()) return BadUsage("there is no sample %d among %d", index, size());
    const size_t bytes = input_.type.byte_size();
    if (stacked_) return Tensor::FromBytes(input_.type, stacked_->bytes().subspan(index * bytes, bytes));
    KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(files_[index]));
    return WithContext(ParseSample(KindOf(files_[index]), file, input_), Printable(files_[index]));
  });
}

std::optional<int64_t> Dataset::label(size_t index) const {
  int64_t number = 0;
  if (stacked_ || !absl::SimpleAtoi(fs::path(files_[index]).parent_path().filename().string(), &number))
    return std::nullopt;
  return number;
}

}  // namespace kiln
