// A file is a magic string, a version, the length of a header, the header (a Python dict literal) and the data.
#include "kiln/data/npy.h"

#include <algorithm>
#include <cerrno>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "data/npy_stack.h"
#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/system.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// "f4", "u1", "b1" and so on.
std::string TypeCode(DType dtype) { return Formatted("%c%d", Name(dtype)[0], SizeOf(dtype)); }

// The text between `open` and `close` in the value of `key`.
std::optional<std::string> HeaderField(std::string_view header, std::string_view key, char open, char close) {
  const size_t colon = header.find(':', header.find(key));
  const size_t begin = header.find(open, colon);
  const size_t end = begin == std::string_view::npos ? begin : header.find(close, begin + 1);
  if (end == std::string_view::npos) return std::nullopt;
  return std::string(header.substr(begin + 1, end - begin - 1));
}

std::optional<Shape> ParseShape(const std::string& text) {
  Shape shape;
  for (const absl::string_view size : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back()) || shape.back() < 0) return std::nullopt;
  }
  return shape;
}

StatusOr<NpyHeader> ParseHeader(ByteView file) {
  ByteReader reader(file);
  if (AsText(reader.Take(kMagic.size())) != kMagic) return Invalid("this is not a .npy file");
  const bool version_1 = reader.Read<uint16_t>() == 1;
  const std::string_view header = AsText(reader.Take(version_1 ? reader.Read<uint16_t>() : reader.Read<uint32_t>()));
  const std::optional<std::string> descriptor = HeaderField(header, "descr", '\'', '\'');
  const std::optional<std::string> order = HeaderField(header, "fortran_order", ':', 'e');  // Tru or Fals.
  const std::optional<Shape> shape = ParseShape(HeaderField(header, "shape", '(', ')').value_or("?"));
  if (!descriptor || !order || !shape) return Invalid("the .npy header is truncated or damaged");
  return NpyHeader{*descriptor, order->find('T') != std::string::npos, *shape,
                   std::ssize(file) - std::ssize(reader.rest())};
}

bool HoldsHalves(std::string_view descriptor) { return descriptor.ends_with("f2"); }

// A type as wide as the elements in the file.
StatusOr<DType> StoredType(const std::string& descriptor) {
  const std::string code = descriptor.substr(std::min<size_t>(descriptor.size(), 1));
  const DType* dtype = std::ranges::find(kAllDTypes, HoldsHalves(descriptor) ? "i2" : code, TypeCode);
  if (dtype != std::end(kAllDTypes)) return *dtype;
  return Unsupported("element type %s is not supported; save the array as float32", Quoted(descriptor));
}

StatusOr<Tensor> ReadElements(const std::string& descriptor, const Shape& shape, ByteView data) {
  KILN_ASSIGN_OR_RETURN(const DType dtype, StoredType(descriptor));
  KILN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes({dtype, shape}, data));
  for (int64_t i = 0; descriptor[0] == '>' && i < tensor.size(); ++i) {
    std::ranges::reverse(tensor.mutable_bytes().subspan(i * SizeOf(dtype), SizeOf(dtype)));
  }
  return HoldsHalves(descriptor) ? FromHalves(shape, tensor.bytes()) : tensor;
}

// Shorter if the file ends first.
StatusOr<Bytes> ReadPart(const std::string& path, int64_t offset, int64_t size) {
  const auto failure = [&] { return FileError(path, "read", {errno, std::generic_category()}); };
  const os::File file = os::Open(NativePath(path), os::Access::kRead);
  if (!file || !os::Seek(file.get(), offset)) return failure();
  Bytes part(size);
  if (size > 0) part.resize(std::fread(part.data(), 1, part.size(), file.get()));
  if (std::ferror(file.get()) != 0) return failure();
  return part;
}

StatusOr<NpyHeader> ReadHeader(const std::string& path) {
  constexpr int64_t kMaxHeaderBytes = 1 << 17;
  KILN_ASSIGN_OR_RETURN(const Bytes start, ReadPart(path, 0, kMaxHeaderBytes));
  return WithContext(ParseHeader(start), Printable(path));
}

// The bytes for each index of the first axis.
StatusOr<int64_t> SliceBytes(const NpyHeader& header, int64_t file_bytes) {
  KILN_ASSIGN_OR_RETURN(const DType dtype, StoredType(header.descriptor));
  const TensorType slice{dtype, {header.shape.begin() + 1, header.shape.end()}};
  KILN_RETURN_IF_ERROR(Validate(slice));
  const int64_t held = file_bytes - header.data_offset;
  const int64_t each = slice.byte_size();  // Its product with the count might overflow.
  if (each == 0 ? held != 0 : held % each != 0 || held / each != header.shape[0]) {
    return Invalid("shape %s takes %d times %d bytes, but the data has %d", ToString(header.shape), header.shape[0],
                   each, held);
  }
  return each;
}

}  // namespace

StatusOr<Tensor> ParseNpy(ByteView file) {
  return Guarded([&]() -> StatusOr<Tensor> {
    KILN_ASSIGN_OR_RETURN(NpyHeader header, ParseHeader(file));
    const ByteView data = file.subspan(header.data_offset);
    if (!header.fortran_order) return ReadElements(header.descriptor, header.shape, data);

    // Fortran order is row-major with the axes reversed.
    std::ranges::reverse(header.shape);
    Permutation reversal(header.shape.size());
    std::iota(reversal.rbegin(), reversal.rend(), 0);
    KILN_ASSIGN_OR_RETURN(const Tensor reversed, ReadElements(header.descriptor, header.shape, data));
    return Transposed(reversed, reversal);
  });
}

StatusOr<Tensor> ReadNpy(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  return WithContext(ParseNpy(file), Printable(path));
}

StatusOr<TensorType> ReadNpyType(const std::string& path) {
  return Guarded([&]() -> StatusOr<TensorType> {
    KILN_ASSIGN_OR_RETURN(const NpyStack stack, NpyStack::Open(path));
    KILN_ASSIGN_OR_RETURN(const DType stored, StoredType(stack.descriptor()));
    return TensorType{HoldsHalves(stack.descriptor()) ? DType::kFloat32 : stored, stack.shape()};
  });
}

StatusOr<NpyStack> NpyStack::Open(const std::string& path) {
  NpyStack stack;
  stack.path_ = path;
  KILN_ASSIGN_OR_RETURN(stack.header_, ReadHeader(path));
  if (stack.header_.fortran_order || stack.shape().empty()) {
    KILN_ASSIGN_OR_RETURN(stack.whole_, ReadNpy(path));
    return stack;
  }
  const auto file_bytes = static_cast<int64_t>(std::filesystem::file_size(NativePath(path)));
  KILN_ASSIGN_OR_RETURN(stack.slice_bytes_, WithContext(SliceBytes(stack.header_, file_bytes), Printable(path)));
  return stack;
}

StatusOr<Tensor> NpyStack::Read(int64_t index) const {
  const Shape slice(shape().begin() + 1, shape().end());
  if (whole_) return ReadStrided(*whole_, slice, Strides(slice), index * ElementCount(slice));
  KILN_ASSIGN_OR_RETURN(const Bytes data, ReadPart(path_, header_.data_offset + index * slice_bytes_, slice_bytes_));
  return WithContext(ReadElements(header_.descriptor, slice, data), Printable(path_));
}

Bytes StartNpy(const TensorType& type) {
  std::string header = Formatted("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                                 SizeOf(type.dtype) == 1 ? '|' : '<', TypeCode(type.dtype));
  for (const int64_t size : type.shape) header += Formatted("%d, ", size);
  header += "), }";
  constexpr int64_t kPrefixBytes = 10;
  header.resize(RoundUp(kPrefixBytes + std::ssize(header) + 1, kAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';

  Bytes file;
  AppendBytes(file, AsBytes(kMagic));
  Append(file, uint8_t{1}, uint8_t{0}, static_cast<uint16_t>(header.size()));
  AppendBytes(file, AsBytes(header));
  return file;
}

Bytes ToNpy(const Tensor& tensor) {
  Bytes file = StartNpy(tensor.type());
  AppendBytes(file, tensor.bytes());
  return file;
}

}  // namespace kiln
