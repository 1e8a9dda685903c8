// The part of Caffe's protobuf schema that Kiln reads. It is a table, since a .prototxt names the fields that a
// .caffemodel numbers, and protobuf's lite runtime keeps no names.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kiln::caffe_import {

struct FieldSchema {
  enum class Kind : uint8_t {
    kInteger,  // Or a bool.
    kFloat,
    kText,
    kEnum,
    kMessage,
    kWeights,  // Packed floats or doubles, which are left in the file.
    kIgnored,  // It makes no difference to inference.
  };

  std::string_view name;
  /// 0 where forks of Caffe number it differently, so that it is known only in text.
  uint32_t number;
  Kind kind;
  std::span<const FieldSchema> fields;
  /// In the order of their numbers from 0, with spaces between them.
  std::string_view enumerators;
};
using MessageSchema = std::span<const FieldSchema>;

/// NetParameter.
MessageSchema NetSchema();

}  // namespace kiln::caffe_import
