#include "import/onnx/functions.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

namespace kiln::onnx_import {
namespace {

// Fields that came with IR versions 9 and 10. They are read by number, since the installed schema may predate them.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

// The values of a string or message field that are not empty.
std::vector<std::string> FieldByNumber(const google::protobuf::MessageLite& message, int number) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const std::string bytes = message.SerializeAsString();
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  std::vector<std::string> values;
  while (const uint32_t tag = stream.ReadTag()) {
    const bool wanted = tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
    if (!(wanted ? Wire::ReadBytes(&stream, &values.emplace_back()) : Wire::SkipField(&stream, tag))) break;
  }
  std::erase(values, "");
  return values;
}

}  // namespace

std::string OperatorName(const kiln_onnx::NodeProto& node) {
  return IsStandardDomain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

int64_t StandardOpset(const google::protobuf::RepeatedPtrField<kiln_onnx::OperatorSetIdProto>& imports,
                      int64_t fallback) {
  for (const kiln_onnx::OperatorSetIdProto& entry : imports) {
    if (IsStandardDomain(entry.domain())) return entry.version();
  }
  return fallback;
}

AttributeMap ResolveAttributes(const kiln_onnx::NodeProto& node, const AttributeMap& arguments) {
  AttributeMap attributes;
  for (const kiln_onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.ref_attr_name().empty()) {
      attributes[attribute.name()] = &attribute;
    } else if (const auto found = arguments.find(attribute.ref_attr_name()); found != arguments.end()) {
      attributes[attribute.name()] = found->second;
    }
  }
  return attributes;
}

FunctionLibrary::FunctionLibrary(const kiln_onnx::ModelProto& model) {
  for (const kiln_onnx::FunctionProto& proto : model.functions()) {
    Function function{&proto};
    // One that does not parse has no type, and so refuses the node that refers to it.
    for (const std::string& bytes : FieldByNumber(proto, kFunctionDefaults)) {
      if (!function.defaults.emplace_back().ParseFromString(bytes)) function.defaults.back().clear_type();
    }
    functions_[{proto.domain(), proto.name(), FieldByNumber(proto, kFunctionOverload)}] = std::move(function);
  }
}

const Function* FunctionLibrary::Find(const kiln_onnx::NodeProto& node) const {
  if (functions_.empty()) return nullptr;
  const auto found = functions_.find({node.domain(), node.op_type(), FieldByNumber(node, kNodeOverload)});
  return found != functions_.end() ? &found->second : nullptr;
}

}  // namespace kiln::onnx_import
