// Reading the tensors of a TFLite file: their types, their scales and each way of storing their values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/builder.h"
#include "import/tflite/schema.h"

namespace kiln::tflite_import {

/// The FlatBuffers verifier checks offsets but not indices, so every index goes through here.
template <class T>
StatusOr<const T*> At(const flatbuffers::Vector<flatbuffers::Offset<T>>* list, int64_t index, std::string_view what) {
  if (list == nullptr || index < 0 || index >= list->size()) return Invalid("the file has no %s %d", what, index);
  return list->Get(static_cast<uint32_t>(index));
}

/// An absent list reads as an empty one.
template <class T>
std::vector<int64_t> ToInts(const flatbuffers::Vector<T>* list) {
  return list != nullptr ? std::vector<int64_t>(list->begin(), list->end()) : std::vector<int64_t>();
}

inline std::string NameOf(const schema::Tensor& tensor) { return flatbuffers::GetString(tensor.name()); }

/// How a tensor's values are stored. Its shape is left out, since the file's need not suit the inputs' shapes.
struct Encoding {
  DType dtype;
  std::optional<Quantization> quantization;
  /// Then `dtype` is that of each part.
  bool is_complex = false;
};

/// For a tensor that is computed or given at run time.
StatusOr<Encoding> ReadEncoding(const schema::Tensor& tensor);

/// A value in the encoding that the file declares for it.
Built Encoded(ModelBuilder& builder, const Built& value, const Encoding& encoding);

/// Bytes that lie either within the FlatBuffer or, if `offset` is over 1, in the file after it.
StatusOr<ByteView> StoredBytes(const flatbuffers::Vector<uint8_t>* within, uint64_t offset, uint64_t size,
                               ByteView file);

/// Halves become float32, 4-bit integers int8, and a sparse tensor dense.
StatusOr<Tensor> ReadConstant(const schema::Tensor& tensor, ByteView file);

}  // namespace kiln::tflite_import
