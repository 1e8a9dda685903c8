#include "import/onnx/element_types.h"

#include <optional>

namespace kiln::onnx_import {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

using enum DType;

// Listed here because the installed schema may be older than a model.
constexpr ElementType kTypes[] = {
    {"UNDEFINED"},
    {"FLOAT", kFloat32},
    {"UINT8", kUInt8},
    {"INT8", kInt8},
    {"UINT16", kUInt16},
    {"INT16", kInt16},
    {"INT32", kInt32},
    {"INT64", kInt64},
    {"STRING"},
    {"BOOL", kBool},
    {"FLOAT16", kFloat32},
    {"DOUBLE", kFloat64},
    {"UINT32", kUInt32},
    {"UINT64", kUInt64},
    {"COMPLEX64"},
    {"COMPLEX128"},
    {"BFLOAT16", kFloat32},
    {"FLOAT8E4M3FN"},
    {"FLOAT8E4M3FNUZ"},
    {"FLOAT8E5M2"},
    {"FLOAT8E5M2FNUZ"},
    {"UINT4"},
    {"INT4"},
    {"FLOAT4E2M1"},
    {"FLOAT8E8M0"},
    {"UINT2"},
    {"INT2"},
};

ElementType Find(int64_t element_type) {
  return element_type >= 0 && element_type < std::ssize(kTypes) ? kTypes[element_type] : ElementType{};
}

}  // namespace

bool IsHeldAsFloat32(int64_t element_type) {
  const ElementType type = Find(element_type);
  return type.dtype == kFloat32 && type.name != "FLOAT";
}

std::string ElementTypeName(int64_t element_type) {
  const std::string_view name = Find(element_type).name;
  return name.empty() ? std::to_string(element_type) : std::string(name);
}

StatusOr<DType> ReadDType(int64_t element_type) {
  if (const std::optional<DType> dtype = Find(element_type).dtype) return *dtype;
  return Unsupported("element type %s is not supported", ElementTypeName(element_type));
}

}  // namespace kiln::onnx_import
