// What a node's operator name refers to, and the functions that a model defines for itself.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <kiln_onnx.pb.h>

namespace kiln::onnx_import {

using AttributeMap = std::map<std::string, const kiln_onnx::AttributeProto*>;

inline bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// "Conv" or "com.microsoft.QGemm".
std::string OperatorName(const kiln_onnx::NodeProto& node);

int64_t StandardOpset(const google::protobuf::RepeatedPtrField<kiln_onnx::OperatorSetIdProto>& imports,
                      int64_t fallback);

/// A node's attributes, where one that refers to an attribute of the enclosing call takes its value from `arguments`,
/// or is absent if the call gave none.
AttributeMap ResolveAttributes(const kiln_onnx::NodeProto& node, const AttributeMap& arguments);

struct Function {
  const kiln_onnx::FunctionProto* proto;
  std::vector<kiln_onnx::AttributeProto> defaults;
};

class FunctionLibrary {
 public:
  /// The model must outlive this.
  explicit FunctionLibrary(const kiln_onnx::ModelProto& model);

  /// Null unless the node calls one of the model's functions.
  const Function* Find(const kiln_onnx::NodeProto& node) const;

 private:
  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::vector<std::string>>, Function> functions_;
};

}  // namespace kiln::onnx_import
