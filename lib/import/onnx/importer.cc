// Walks an ONNX graph. What each operator means is in the *_operators.cc files.
#include "import/onnx/importer.h"

#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "import/onnx/node.h"
#include "import/onnx/tensors.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using kiln_onnx::AttributeProto;
using kiln_onnx::GraphProto;
using kiln_onnx::NodeProto;

// Earlier opsets have another rule for broadcasting.
constexpr int64_t kOldestOpset = 7;

bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

OperatorFunction FindOperator(const NodeProto& node) {
  static const OperatorTable kOperators = [] {
    OperatorTable all = LayerOperators();
    all.merge(MathOperators());
    all.merge(ShapeOperators());
    return all;
  }();
  const auto found = kOperators.find(node.op_type());
  return IsStandardDomain(node.domain()) && found != kOperators.end() ? found->second : nullptr;
}

OnnxNode::AttributeValue ReadAttribute(const AttributeProto& proto) {
  switch (proto.type()) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return proto.f();
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::TENSOR: {
      StatusOr<Tensor> tensor = ReadTensor(proto.t());
      if (tensor.ok()) return *std::move(tensor);
      return tensor.status();
    }
    default:
      return Unsupported("attributes of type %s are not supported", AttributeProto::AttributeType_Name(proto.type()));
  }
}

StatusOr<DeclaredInput> ReadInput(const kiln_onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) return Unsupported("it is not a tensor");
  const kiln_onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  KILN_ASSIGN_OR_RETURN(const DType dtype, ReadDType(type.elem_type()));
  DeclaredInput input{proto.name(), dtype};
  if (!type.has_shape()) return input;
  Shape shape;
  for (const auto& dimension : type.shape().dim()) {
    shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : -1);
    input.dimension_names.push_back(dimension.dim_param());
  }
  input.shape = shape;
  return input;
}

class Importer {
 public:
  Importer(const GraphProto& proto, int64_t opset, const ImportOptions& options)
      : proto_(proto), opset_(opset), builder_(options, Layout::kNchw) {}

  StatusOr<Graph> Run() {
    for (const kiln_onnx::TensorProto& initializer : proto_.initializer())
      initializers_[initializer.name()] = &initializer;
    KILN_RETURN_IF_ERROR(ImportInputs());

    const std::vector<bool> needed = FindNeededNodes();
    for (int i = 0; i < proto_.node_size(); ++i) {
      if (needed[i]) ImportOrRefuse(proto_.node(i));
    }
    KILN_RETURN_IF_ERROR(builder_.CheckRefusals());

    for (const kiln_onnx::ValueInfoProto& output : proto_.output()) {
      KILN_ASSIGN_OR_RETURN(Value* value, Lookup(output.name()));
      KILN_RETURN_IF_ERROR(builder_.AddOutput(output.name(), value));
    }
    return builder_.Finish();
  }

 private:
  Status ImportInputs() {
    std::vector<DeclaredInput> declared;
    for (const kiln_onnx::ValueInfoProto& proto : proto_.input()) {
      if (initializers_.contains(proto.name())) continue;  // Older exporters list every weight as an input too.
      KILN_ASSIGN_OR_RETURN(DeclaredInput input, WithContext(ReadInput(proto), "input " + Quoted(proto.name())));
      declared.push_back(std::move(input));
    }
    KILN_ASSIGN_OR_RETURN(const std::vector<Value*> values, builder_.AddInputs(declared));
    for (size_t i = 0; i < values.size(); ++i) values_[declared[i].name] = values[i];
    return OkStatus();
  }

  // A node that no output depends on is not worth refusing a model for. ONNX lists producers before their users.
  std::vector<bool> FindNeededNodes() {
    for (const kiln_onnx::ValueInfoProto& output : proto_.output()) read_.insert(output.name());
    std::vector<bool> needed(proto_.node_size());
    for (int i = proto_.node_size(); i-- > 0;) {
      const NodeProto& node = proto_.node(i);
      needed[i] = std::ranges::any_of(node.output(), [&](const std::string& name) { return read_.contains(name); });
      if (needed[i]) read_.insert(node.input().begin(), node.input().end());
      read_.erase("");
    }
    return needed;
  }

  // Null for a tensor whose producer was refused.
  Built Lookup(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto initializer = initializers_.find(name);
    if (initializer == initializers_.end())
      return Invalid("no input, weight or earlier node gives tensor %s", Quoted(name));
    KILN_ASSIGN_OR_RETURN(Tensor tensor, WithContext(ReadTensor(*initializer->second), "weight " + Quoted(name)));
    return values_[name] = builder_.Constant(std::move(tensor));
  }

  void ImportOrRefuse(const NodeProto& node) {
    const std::string& name = node.name().empty() ? node.output(0) : node.name();
    builder_.BeginNode(name);
    const Built result = ImportNode(node);
    if (!result.ok()) {
      const std::string op = IsStandardDomain(node.domain()) ? StrFormat("%s, opset %d", node.op_type(), opset_)
                                                             : StrFormat("%s.%s", node.domain(), node.op_type());
      builder_.Refuse(StrFormat("node %s (%s)", Quoted(name), Printable(op)), result.status());
    }
    for (const std::string& output : node.output()) values_[output] = nullptr;
    values_[node.output(0)] = result.value_or(nullptr);
  }

  // Null if an input comes from a refused node, since then nothing more can be learnt about this one.
  Built ImportNode(const NodeProto& proto) {
    const OperatorFunction import = FindOperator(proto);
    if (import == nullptr) return Unsupported("the operator is not supported");
    if (opset_ < kOldestOpset) return Unsupported("the oldest supported opset is %d", kOldestOpset);
    for (int i = 1; i < proto.output_size(); ++i) {
      if (read_.contains(proto.output(i))) return Unsupported("its output %d is not supported", i);
    }

    std::vector<Value*> inputs(proto.input_size());
    for (int i = 0; i < proto.input_size(); ++i) {
      if (proto.input(i).empty()) continue;
      KILN_ASSIGN_OR_RETURN(inputs[i], Lookup(proto.input(i)));
      if (inputs[i] == nullptr) return nullptr;
    }
    std::map<std::string, OnnxNode::AttributeValue> attributes;
    for (const AttributeProto& attribute : proto.attribute()) attributes[attribute.name()] = ReadAttribute(attribute);

    OnnxNode node(builder_, opset_, std::move(inputs), std::move(attributes));
    KILN_ASSIGN_OR_RETURN(Value* result, import(node, builder_));
    KILN_RETURN_IF_ERROR(node.CheckAllTaken());
    return result;
  }

  const GraphProto& proto_;
  int64_t opset_;
  ModelBuilder builder_;
  std::unordered_map<std::string, const kiln_onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, Value*> values_;
  std::unordered_set<std::string> read_;  // Tensors that an output depends on.
};

}  // namespace

StatusOr<Graph> Import(ByteView bytes, const ImportOptions& options) {
  kiln_onnx::ModelProto model;
  // The opsets follow the graph in the file, so a file that is cut between the two parses but has none.
  if (bytes.size() > std::numeric_limits<int>::max() ||
      !model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph() ||
      model.opset_import().empty()) {
    return Invalid("this is not a whole ONNX or TFLite model: it is truncated, damaged or of another format");
  }
  int64_t opset = 0;
  for (const kiln_onnx::OperatorSetIdProto& entry : model.opset_import()) {
    if (IsStandardDomain(entry.domain())) opset = entry.version();
  }
  return Importer(model.graph(), opset, options).Run();
}

}  // namespace kiln::onnx_import
