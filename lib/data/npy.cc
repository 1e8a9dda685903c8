// A file is a magic string, a version, the length of a header, the header (a Python dict literal) and the data.
#include "kiln/data/npy.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "kiln/base/file.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// "f4", "u1", "b1" and so on.
std::string TypeCode(DType dtype) { return StrFormat("%c%d", Name(dtype)[0], SizeOf(dtype)); }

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
    if (!absl::SimpleAtoi(size, &shape.emplace_back())) return std::nullopt;
  }
  return shape;
}

StatusOr<Tensor> ReadElements(const std::string& descriptor, const Shape& shape, ByteView data) {
  const std::string code = descriptor.substr(std::min<size_t>(descriptor.size(), 1));
  const DType* dtype = std::ranges::find(kAllDTypes, code == "f8" ? "i8" : code, TypeCode);
  if (dtype == std::end(kAllDTypes)) {
    return Unsupported("element type %s is not supported; save the array as float32", Quoted(descriptor));
  }
  KILN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes({*dtype, shape}, data));
  for (int64_t i = 0; descriptor[0] == '>' && i < tensor.size(); ++i) {
    std::ranges::reverse(tensor.mutable_bytes().subspan(i * SizeOf(*dtype), SizeOf(*dtype)));
  }
  if (code != "f8") return tensor;
  Tensor narrow(TensorType{DType::kFloat32, shape});
  std::ranges::transform(tensor.values<int64_t>(), narrow.mutable_values<float>().begin(),
                         [](int64_t bits) { return static_cast<float>(std::bit_cast<double>(bits)); });
  return narrow;
}

}  // namespace

StatusOr<Tensor> ParseNpy(ByteView file) {
  return Guarded([&]() -> StatusOr<Tensor> {
    ByteReader reader(file);
    if (AsText(reader.Take(kMagic.size())) != kMagic) return Invalid("this is not a .npy file");
    const bool version_1 = reader.Read<uint16_t>() == 1;
    const std::string_view header = AsText(reader.Take(version_1 ? reader.Read<uint16_t>() : reader.Read<uint32_t>()));
    const std::optional<std::string> descriptor = HeaderField(header, "descr", '\'', '\'');
    const std::optional<std::string> order = HeaderField(header, "fortran_order", ':', 'e');  // Tru or Fals.
    std::optional<Shape> shape = ParseShape(HeaderField(header, "shape", '(', ')').value_or("?"));
    if (!descriptor || !order || !shape) return Invalid("the .npy header is truncated or damaged");
    if (order->find('T') == std::string::npos) return ReadElements(*descriptor, *shape, reader.rest());

    // Fortran order is row-major with the axes reversed.
    std::ranges::reverse(*shape);
    Permutation reversal(shape->size());
    std::iota(reversal.rbegin(), reversal.rend(), 0);
    KILN_ASSIGN_OR_RETURN(const Tensor reversed, ReadElements(*descriptor, *shape, reader.rest()));
    return Transposed(reversed, reversal);
  });
}

StatusOr<Tensor> ReadNpy(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  return WithContext(ParseNpy(file), Printable(path));
}

Bytes ToNpy(const Tensor& tensor) {
  std::string header = StrFormat("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                                 SizeOf(tensor.dtype()) == 1 ? '|' : '<', TypeCode(tensor.dtype()));
  for (const int64_t size : tensor.shape()) header += StrFormat("%d, ", size);
  header += "), }";
  constexpr int64_t kPrefixBytes = 10;
  header.resize(RoundUp(kPrefixBytes + std::ssize(header) + 1, kAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';

  Bytes file;
  AppendBytes(file, AsBytes(kMagic));
  Append(file, uint8_t{1}, uint8_t{0}, static_cast<uint16_t>(header.size()));
  AppendBytes(file, AsBytes(header));
  AppendBytes(file, tensor.bytes());
  return file;
}

}  // namespace kiln
