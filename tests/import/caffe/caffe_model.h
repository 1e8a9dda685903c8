// Writes small Caffe files for tests. The numbers are those of the fields in caffe.proto.
#pragma once

#include "kiln/import/import.h"
#include "support.h"

namespace kiln::test::caffe {

inline std::string Varint(uint64_t number) {
  return number < 128 ? std::string(1, static_cast<char>(number))
                      : static_cast<char>(number % 128 + 128) + Varint(number / 128);
}

inline std::string Field(uint64_t number, uint64_t value) { return Varint(number * 8) + Varint(value); }

inline std::string Field(uint64_t number, const std::string& contents) {
  return Varint(number * 8 + 2) + Varint(contents.size()) + contents;
}

inline std::string BlobShape(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += Varint(size);
  return Field(1, sizes);
}

/// Its top has its name. `rest` is further fields.
inline std::string Layer(const std::string& name, const std::string& type, const std::vector<std::string>& bottoms,
                         const std::vector<Tensor>& blobs = {}, const std::string& rest = "") {
  std::string layer = Field(1, name) + Field(2, type);
  for (const std::string& bottom : bottoms) layer += Field(3, bottom);
  layer += Field(4, name);
  for (const Tensor& blob : blobs)
    layer += Field(7, Field(5, std::string(AsText(blob.bytes()))) + Field(7, BlobShape(blob.shape())));
  return Field(100, layer + rest);
}

inline std::string Input(const Shape& shape) {
  return Layer("x", "Input", {}, {}, Field(143, Field(1, BlobShape(shape))));
}

inline std::string Net(const std::string& layers) { return Field(1, "net") + layers; }

/// The text that declares an input.
inline std::string InputText(const std::string& name, const Shape& shape) {
  std::string text = "input: '" + name + "' input_shape {";
  for (const int64_t size : shape) text += Formatted(" dim: %d", size);
  return text + " }\n";
}

}  // namespace kiln::test::caffe
