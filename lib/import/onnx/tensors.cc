#include "import/onnx/tensors.h"

#include <charconv>

#include "import/builder.h"
#include "import/foreign.h"
#include "import/onnx/element_types.h"
#include "kiln/base/narrow_tensor.h"
#include "kiln/base/path.h"
#include "kiln/base/system.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

namespace fs = std::filesystem;
using kiln_onnx::TensorProto;

constexpr size_t kLeastDeferred = 16 << 10;

bool IsHalf(const TensorProto& proto) {
  return proto.data_type() == TensorProto::FLOAT16 || proto.data_type() == TensorProto::BFLOAT16;
}

// A tensor's logical type, and its stored one: half-precision floats as their bits, and 4-bit values two to a byte.
struct TensorTypes {
  TensorType values, stored;
};

StatusOr<TensorTypes> TypesOf(const TensorProto& proto) {
  const int64_t element = proto.data_type();
  KILN_ASSIGN_OR_RETURN(const DType dtype, element == kUInt4  ? DType::kUInt8
                                           : element == kInt4 ? DType::kInt8
                                                              : ReadDType(element));
  const TensorType type{dtype, Shape(proto.dims().begin(), proto.dims().end())};
  KILN_RETURN_IF_ERROR(Validate(type));
  if (HasFourBits(element)) return TensorTypes{type, {DType::kUInt8, {CeilDiv(type.element_count(), 2)}}};
  return TensorTypes{type, {IsHalf(proto) ? DType::kInt16 : dtype == DType::kBool ? DType::kUInt8 : dtype, type.shape}};
}

// A model is not trusted, so it must not be able to pull just any file into the program that is compiled from it.
// In a Hugging Face cache the model and its data are both links, into one folder of blobs. So that folder counts too.
StatusOr<std::string> PathInside(const std::string& model, const std::string& location) {
  if (model.empty()) return absl::NotFoundError("the model's folder is not known; give the model by its path");
  const auto outside = [] { return Invalid("it is outside the model's folder; put the file itself beside the model"); };
  const fs::path relative = NativePath(location);
  if (relative.has_root_path() || location.find('\0') != std::string::npos ||
      std::ranges::count(relative, fs::path("..")) > 0) {
    return outside();
  }
  std::error_code error;
  const fs::path root = fs::canonical(("." / NativePath(model)).parent_path(), error);
  const fs::path path = error ? fs::path() : fs::canonical(root / relative, error);
  if (error) return absl::NotFoundError(os::Describe(error) + "; keep that file beside the model");
  const auto holds_it = [&](const fs::path& folder) {
    return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
  };
  if (!holds_it(root) && !holds_it(fs::canonical(NativePath(model), error).parent_path())) return outside();
  if (!fs::is_regular_file(path, error)) return Invalid("it is not a regular file");
  return Utf8(path);
}

StatusOr<int64_t> ParseCount(const std::string& text, int64_t fallback) {
  if (text.empty()) return fallback;
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0)
    return Invalid("%s is not a number of bytes", Quoted(text));
  return count;
}

StatusOr<MappedFile> FindExternal(std::map<std::string, std::string>& entries, int64_t size, DataFolder& folder) {
  KILN_ASSIGN_OR_RETURN(const std::string path, PathInside(folder.model, entries["location"]));
  KILN_ASSIGN_OR_RETURN(const int64_t offset, ParseCount(entries["offset"], 0));
  KILN_ASSIGN_OR_RETURN(const int64_t length, ParseCount(entries["length"], size));
  if (length != size) return Invalid("its length is given as %d bytes, but its shape needs %d", length, size);
  MappedFile& file = folder.files[path];
  if (file.owner == nullptr) {
    KILN_ASSIGN_OR_RETURN(file, MapFile(path));
  }
  if (AsText(file.bytes).starts_with(kGitLfsPointer)) return Invalid("it is %s", DescribeForeignFile(file.bytes));
  if (offset > std::ssize(file.bytes) - size)
    return Invalid("it has %d bytes, too few for %d at offset %d; it may be truncated", file.bytes.size(), size,
                   offset);
  return MappedFile{file.bytes.subspan(offset, size), file.owner};
}

StatusOr<Tensor> ValuesOf(const TensorProto& proto, const TensorTypes& types, const Tensor& stored) {
  using enum NarrowTensor::Format;
  if (IsHalf(proto)) return Widen({proto.data_type() == TensorProto::BFLOAT16 ? kBFloat16 : kFloat16, stored});
  if (HasFourBits(proto.data_type()))
    return UnpackBits(stored, 4, types.values, types.values.element_count(), stored.size());
  return CastTo(stored, types.values.dtype);
}

StatusOr<Tensor> ReadListed(const TensorProto& proto, const TensorType& stored) {
  if (proto.has_raw_data()) return Tensor::FromBytes(stored, AsBytes(proto.raw_data()));
  if (stored.dtype == DType::kFloat32) return Tensor::FromBytes(stored, AsBytes(proto.float_data()));
  if (stored.dtype == DType::kFloat64) return Tensor::FromBytes(stored, AsBytes(proto.double_data()));
  if (stored.dtype == DType::kInt64) return Tensor::FromBytes(stored, AsBytes(proto.int64_data()));
  if (stored.dtype == DType::kUInt32 || stored.dtype == DType::kUInt64) {
    KILN_ASSIGN_OR_RETURN(const Tensor wide,
                          Tensor::FromBytes({DType::kUInt64, stored.shape}, AsBytes(proto.uint64_data())));
    return CastTo(wide, stored.dtype);
  }
  // Every narrower type is listed as one int32 for each element.
  KILN_ASSIGN_OR_RETURN(const Tensor wide,
                        Tensor::FromBytes({DType::kInt32, stored.shape}, AsBytes(proto.int32_data())));
  return proto.data_type() == TensorProto::BOOL ? CastTo(wide, DType::kBool).ViewAs(stored)
                                                : CastTo(wide, stored.dtype);
}

// `raw` has the size of the type. Without an owner it may not outlive this call.
Tensor ReadMapped(const TensorType& stored, const MappedFile& raw) {
  const auto read = [stored, raw] { return Tensor::FromBytes(stored, raw.bytes).value(); };
  if (raw.owner == nullptr || raw.bytes.size() < kLeastDeferred) return read();
  return Tensor::Deferred(stored, Fingerprint(raw.bytes, static_cast<uint64_t>(stored.dtype)), read);
}

}  // namespace

StatusOr<Tensor> ReadWeight(const TensorProto& proto, DataFolder& folder) {
  KILN_ASSIGN_OR_RETURN(const TensorTypes types, TypesOf(proto));
  if (proto.data_location() != TensorProto::EXTERNAL) {
    KILN_ASSIGN_OR_RETURN(const Tensor stored, ReadListed(proto, types.stored));
    return ValuesOf(proto, types, stored);
  }
  std::map<std::string, std::string> entries;
  for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
  const std::string subject = "its data is in another file, " + Quoted(entries["location"]);
  KILN_ASSIGN_OR_RETURN(const MappedFile raw,
                        WithContext(FindExternal(entries, types.stored.byte_size(), folder), subject));
  return ValuesOf(proto, types, ReadMapped(types.stored, raw));
}

StatusOr<Tensor> ReadTensor(const TensorProto& proto, DataFolder& folder) {
  KILN_RETURN_IF_ERROR(ReadDType(proto.data_type()).status());
  return ReadWeight(proto, folder);
}

StatusOr<Tensor> ReadTensor(const kiln_onnx::SparseTensorProto& proto, DataFolder& folder) {
  KILN_ASSIGN_OR_RETURN(const Tensor values, ReadTensor(proto.values(), folder));
  KILN_ASSIGN_OR_RETURN(const Tensor indices, ReadTensor(proto.indices(), folder));
  const TensorType type{values.dtype(), Shape(proto.dims().begin(), proto.dims().end())};
  KILN_RETURN_IF_ERROR(Validate(type));
  // Each value has either an offset or a whole index.
  const Shape addressed = indices.type().rank() == 1 ? Shape{type.element_count()} : type.shape;
  if (indices.dtype() != DType::kInt64 || indices.size() != values.size() * std::ssize(addressed)) {
    return Invalid("sparse indices %s do not fit %d values", ToString(indices.type()), values.size());
  }
  Tensor dense(type);
  const int64_t width = SizeOf(type.dtype);
  auto index = indices.values<int64_t>().begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (const int64_t size : addressed) {
      KILN_RETURN_IF_ERROR(ExpectIndices({index, 1}, size));
      offset = offset * size + *index++;
    }
    std::ranges::copy(values.bytes().subspan(i * width, width), dense.mutable_bytes().begin() + offset * width);
  }
  return dense;
}

std::optional<Tensor> LargeWeight(const TensorProto& proto, const MappedFile& raw) {
  const StatusOr<TensorTypes> types = TypesOf(proto);
  if (!types.ok() || raw.bytes.size() < kLeastDeferred || types->stored.byte_size() != std::ssize(raw.bytes))
    return std::nullopt;
  return ValuesOf(proto, *types, ReadMapped(types->stored, raw)).value();
}

std::set<std::string> DataFiles(const kiln_onnx::GraphProto& graph) {
  std::set<std::string> files;
  const auto add = [&](const TensorProto& tensor) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") files.insert(entry.value());
    }
  };
  std::ranges::for_each(graph.initializer(), add);
  for (const kiln_onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
    add(sparse.values());
    add(sparse.indices());
  }
  for (const kiln_onnx::NodeProto& node : graph.node()) {
    for (const kiln_onnx::AttributeProto& attribute : node.attribute()) {
      add(attribute.t());
      if (attribute.has_g()) files.merge(DataFiles(attribute.g()));
    }
  }
  return files;
}

}  // namespace kiln::onnx_import
