// Walks an ONNX graph, and the functions, branches and loops within it. A value is null if its node was refused. What
// each operator means is in the *_operators.cc files.
#include "import/onnx/importer.h"

#include <unordered_map>
#include <unordered_set>

#include "import/cut.h"
#include "import/onnx/control_operators.h"
#include "import/onnx/element_types.h"
#include "import/onnx/functions.h"
#include "import/onnx/parse.h"
#include "import/onnx/tensors.h"
#include "import/onnx/values.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using kiln_onnx::AttributeProto;
using kiln_onnx::GraphProto;
using kiln_onnx::NodeProto;
using Names = std::vector<std::string>;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

// Earlier opsets broadcast by another rule, whose attribute nothing reads, so such a node is refused. The operators
// listed here changed with no such sign, so they are refused by name.
constexpr int64_t kOldestOpset = 7;
constexpr std::string_view kChangedAtOldestOpset[] = {
    "BatchNormalization", "Dropout", "GRU", "LSTM", "PRelu", "RNN", "Tile", "Upsample"};

constexpr std::string_view kReadFourBits[] = {"DequantizeLinear", "QuantizeLinear", "com.microsoft.DequantizeLinear",
                                              "com.microsoft.GatherBlockQuantized", "com.microsoft.QuantizeLinear"};
// A classifier's string labels are replaced by their indices. These operators only pass labels on, so they may read
// them.
constexpr std::string_view kReadLabels[] = {"ai.onnx.ml.ArrayFeatureExtractor", "Identity", "Reshape"};

// These limits stop functions that recurse, or that expand exponentially.
constexpr int kMaxDepth = 64;
constexpr int64_t kMaxNodes = 1 << 20;

StatusOr<Tensor> ReadSparse(const kiln_onnx::SparseTensorProto& proto, DataFolder& folder, ModelBuilder& builder) {
  KILN_RETURN_IF_ERROR(builder.ReserveTable({proto.dims().begin(), proto.dims().end()}));
  return ReadTensor(proto, folder);
}

OnnxNode::AttributeValue ReadAttribute(const AttributeProto& proto, DataFolder& folder, ModelBuilder& builder) {
  const auto or_error = [](const StatusOr<Tensor>& tensor) -> OnnxNode::AttributeValue {
    if (tensor.ok()) return *tensor;
    return tensor.status();
  };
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
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case AttributeProto::TENSOR:
      return or_error(ReadTensor(proto.t(), folder));
    case AttributeProto::SPARSE_TENSOR:
      return or_error(ReadSparse(proto.sparse_tensor(), folder, builder));
    default:
      return Unsupported("attributes of type %s are not supported", AttributeProto::AttributeType_Name(proto.type()));
  }
}

StatusOr<DeclaredInput> ReadInput(const kiln_onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) return Unsupported("it is not a tensor");
  const kiln_onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  // With only 8 bits of precision, such a model's results are far from those in float32.
  if (type.elem_type() == kBfloat16) return Unsupported("only weights may be BFLOAT16; export the model as float32");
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

Names OutputNames(const GraphProto& graph) {
  Names names;
  for (const kiln_onnx::ValueInfoProto& output : graph.output()) names.push_back(output.name());
  return names;
}

// A branch may read any tensor around it. The parser bounds how deeply branches nest.
void AppendReads(const NodeProto& node, Names& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) AppendReads(inner, names);
    for (const kiln_onnx::ValueInfoProto& output : attribute.g().output()) names.push_back(output.name());
  }
}

// The names that a graph, a branch or a function body can see.
struct Scope {
  void AddWeights(const GraphProto& graph) {
    for (const auto& weight : graph.initializer()) dense[weight.name()] = &weight;
    for (const auto& weight : graph.sparse_initializer()) sparse[weight.values().name()] = &weight;
  }
  bool HasWeight(const std::string& name) const { return dense.contains(name) || sparse.contains(name); }

  int64_t opset = 0;
  int depth = 0;
  std::string prefix;      // For the names of nodes.
  Scope* outer = nullptr;  // For a branch.
  AttributeMap arguments;  // Those of the function call that this is in.
  std::unordered_map<std::string, const kiln_onnx::TensorProto*> dense;
  std::unordered_map<std::string, const kiln_onnx::SparseTensorProto*> sparse;
  std::unordered_map<std::string, Value*> values;
  std::unordered_set<std::string> omitted;  // The function's inputs that the call leaves out.
  std::vector<SourceNode> nodes;
};

class Importer {
 public:
  Importer(const ParsedModel& parsed, const ImportOptions& options)
      : model_(parsed.proto),
        large_weights_(parsed.weights),
        options_(options),
        functions_(model_),
        builder_(options) {}

  StatusOr<Graph> Run() {
    const GraphProto& graph = model_.graph();
    Scope scope{.opset = StandardOpset(model_.opset_import(), 0)};
    scope.AddWeights(graph);
    KILN_RETURN_IF_ERROR(ImportInputs(scope));

    const auto exists = [&](const std::string& name) {
      const auto gives = [&](const NodeProto& node) { return std::ranges::count(node.output(), name) > 0; };
      return scope.values.contains(name) || scope.HasWeight(name) || std::ranges::any_of(graph.node(), gives);
    };
    KILN_ASSIGN_OR_RETURN(const WantedTensors wanted, builder_.Wanted(OutputNames(graph), exists));
    const Names outputs(wanted.names.begin(), wanted.names.begin() + static_cast<ptrdiff_t>(wanted.first_state));
    for (const kiln_onnx::ValueInfoProto& output : graph.output()) {
      if (std::ranges::count(outputs, output.name()) > 0) NoteIfFloat32StandsIn("output", output);
    }

    const StatusOr<Values> results = ImportBody(graph.node(), wanted.names, scope);
    if (builder_.refusal_count() > 0) return builder_.CheckRefusals(SuggestCut(scope.nodes, outputs, Computed(scope)));
    KILN_RETURN_IF_ERROR(results.status());
    return builder_.FinishWith(wanted, *results);
  }

 private:
  void NoteIfFloat32StandsIn(std::string_view role, const kiln_onnx::ValueInfoProto& proto) const {
    const int64_t type = proto.type().tensor_type().elem_type();
    if (!options_.on_note || !IsHeldAsFloat32(type)) return;
    options_.on_note(
        Formatted("%s %s is declared as %s; using float32", role, Quoted(proto.name()), ElementTypeName(type)));
  }

  Status ImportInputs(Scope& scope) {
    std::vector<DeclaredInput> declared;
    for (const kiln_onnx::ValueInfoProto& proto : model_.graph().input()) {
      if (scope.HasWeight(proto.name())) continue;  // Older exporters list every weight as an input too.
      KILN_ASSIGN_OR_RETURN(declared.emplace_back(), WithContext(ReadInput(proto), "input " + Quoted(proto.name())));
      NoteIfFloat32StandsIn("input", proto);
    }
    KILN_ASSIGN_OR_RETURN(const Values values, builder_.AddInputs(declared));
    for (size_t i = 0; i < values.size(); ++i) scope.values[declared[i].name] = values[i];
    return OkStatus();
  }

  static Names Computed(const Scope& scope) {
    Names names;
    for (const auto& [name, value] : scope.values) {
      if (value != nullptr && NeedsDevice(value->producer())) names.push_back(name);
    }
    return names;
  }

  StatusOr<Tensor> ReadDense(const kiln_onnx::TensorProto& proto) {
    const auto large = large_weights_.find(&proto);
    return large != large_weights_.end() ? large->second : ReadWeight(proto, folder_);
  }

  // Null for a tensor whose producer was refused.
  Built Lookup(const std::string& name, Scope& innermost) {
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
      if (!scope->HasWeight(name)) continue;
      if (scope->dense.contains(name) && scope->dense[name]->data_type() == kiln_onnx::TensorProto::STRING) {
        const auto& texts = scope->dense[name]->string_data();
        return *labels_.insert(scope->values[name] = NumberedLabels(builder_, {texts.begin(), texts.end()})).first;
      }
      const StatusOr<Tensor> weight = scope->dense.contains(name) ? ReadDense(*scope->dense[name])
                                                                  : ReadSparse(*scope->sparse[name], folder_, builder_);
      KILN_RETURN_IF_ERROR(WithContext(weight.status(), "weight " + Quoted(name)));
      Value* constant = scope->values[name] = builder_.Constant(*weight);
      if (scope->dense.contains(name) && HasFourBits(scope->dense[name]->data_type()))
        builder_.four_bit_values.insert(constant);
      return constant;
    }
    return Invalid("no input, weight or earlier node gives tensor %s", Quoted(name));
  }

  // An empty name among `outputs` is one that is not wanted. A node that no output depends on is not worth refusing a
  // model for.
  StatusOr<Values> ImportBody(const Nodes& nodes, const Names& outputs, Scope& scope) {
    nodes_left_ -= nodes.size() + 1;
    if (scope.depth > kMaxDepth || nodes_left_ < 0) {
      nodes_left_ = 0;
      return TooLarge("functions and branches nest over %d deep, or come to over %d nodes", kMaxDepth, kMaxNodes);
    }
    std::vector<SourceNode> listed;
    for (const NodeProto& node : nodes) {
      listed.push_back({.outputs = {node.output().begin(), node.output().end()}});
      AppendReads(node, listed.back().inputs);
    }
    // ONNX Runtime takes any order, and its float16 converter puts the casts of inputs last.
    const std::vector<size_t> order = ProducersFirst(listed);
    for (const size_t i : order) scope.nodes.push_back(std::move(listed[i]));
    const std::vector<bool> needed = NeededNodes(scope.nodes, outputs);
    std::unordered_set<std::string> read(outputs.begin(), outputs.end());
    for (int i = 0; i < nodes.size(); ++i) {
      if (needed[i]) read.insert(scope.nodes[i].inputs.begin(), scope.nodes[i].inputs.end());
    }
    read.erase("");

    for (int i = 0; i < nodes.size(); ++i) {
      if (!needed[i]) continue;
      const NodeProto& node = nodes[static_cast<int>(order[i])];
      std::vector<bool> wanted;
      for (const std::string& name : node.output()) wanted.push_back(read.contains(name));
      const size_t before = builder_.refusal_count();
      ImportOrRefuse(node, wanted, scope);
      scope.nodes[i].refused = builder_.refusal_count() > before;
    }
    Values results(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty() && scope.depth > 0 && scope.outer == nullptr) continue;
      KILN_ASSIGN_OR_RETURN(results[i], Lookup(outputs[i], scope));
    }
    return results;
  }

  void ImportOrRefuse(const NodeProto& node, const std::vector<bool>& wanted, Scope& scope) {
    const std::string name = scope.prefix + (node.name().empty() ? node.output(0) : node.name());
    builder_.BeginNode(name);
    if (options_.on_tensor_name && scope.depth == 0 && name != node.output(0))
      options_.on_tensor_name(name, node.output(0));
    const StatusOr<Values> results = ImportNode(node, name, wanted, scope);
    if (!results.ok()) {
      const std::string version = IsStandardDomain(node.domain()) ? Formatted(", opset %d", scope.opset) : "";
      builder_.Refuse(name, Printable(OperatorName(node)) + version, results.status());
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) scope.values[node.output(static_cast<int>(i))] = results.ok() ? (*results)[i] : nullptr;
    }
  }

  StatusOr<Values> ImportNode(const NodeProto& proto, const std::string& name, const std::vector<bool>& wanted,
                              Scope& scope) {
    const Function* function = functions_.Find(proto);
    const std::string op = OperatorName(proto);
    const Operator* entry = FindOperator(op);
    const ControlOperator* control = FindControlOperator(op);
    if (function == nullptr && entry == nullptr && control == nullptr) return NoSuchOperator(op);
    if (scope.opset < kOldestOpset && std::ranges::count(kChangedAtOldestOpset, op) > 0) {
      return Unsupported("the oldest supported opset is %d", kOldestOpset);
    }

    Values inputs(proto.input_size());
    for (int i = 0; i < proto.input_size(); ++i) {
      if (proto.input(i).empty() || IsOmittedArgument(proto.input(i), scope)) continue;
      KILN_ASSIGN_OR_RETURN(inputs[i], Lookup(proto.input(i), scope));
      if (inputs[i] == nullptr) return Values(wanted.size());  // Nothing more can be learnt about this node.
      if (builder_.four_bit_values.contains(inputs[i]) && std::ranges::count(kReadFourBits, op) == 0)
        return Unsupported("4-bit integers are supported only between quantising and dequantising");
    }
    const bool reads_labels = std::ranges::any_of(inputs, [&](const Value* input) { return labels_.contains(input); });
    if (reads_labels && std::ranges::count(kReadLabels, op) == 0)
      return Unsupported("it reads a tensor of strings, which is not supported");
    if (control != nullptr && ReadsRefusedValue(proto, scope)) return Values(wanted.size());
    const AttributeMap given = ResolveAttributes(proto, scope.arguments);
    if (function != nullptr)
      return Call(*function, inputs, given, wanted,
                  {.opset = scope.opset, .depth = scope.depth + 1, .prefix = name + "/"});

    OnnxNode::Attributes attributes;
    Bodies bodies;
    for (const auto& [key, attribute] : given) {
      if (control != nullptr && attribute->has_g()) {
        bodies[key] = BodyOf(attribute->g(), name, scope);
      } else {
        attributes[key] = ReadAttribute(*attribute, folder_, builder_);
      }
    }
    OnnxNode node(builder_, scope.opset, std::move(inputs), std::move(attributes), wanted);
    if (control != nullptr) {
      for (size_t i = 0; i < node.input_count(); ++i) {
        if (builder_.IsOpen(node.optional_input(i)))
          return Unsupported("the length of input %d depends on the data", i);
      }
      KILN_ASSIGN_OR_RETURN(Values results, control->import(node, bodies, builder_));
      KILN_RETURN_IF_ERROR(node.CheckAllTaken());
      if (results.size() < wanted.size())
        return Invalid("it has %d outputs, and its body gives %d", wanted.size(), results.size());
      return results;
    }
    Values results(wanted.size());
    KILN_ASSIGN_OR_RETURN(results[0], ImportWithLengths(*entry, node, builder_));
    KILN_RETURN_IF_ERROR(node.CheckAllTaken());
    if (reads_labels) labels_.insert(results[0]);
    for (size_t i = 1; i < results.size(); ++i) {
      results[i] = node.output(i);
      if (wanted[i] && results[i] == nullptr) return Unsupported("its output %d is not supported", i);
    }
    return results;
  }

  static bool ReadsRefusedValue(const NodeProto& node, const Scope& innermost) {
    Names names;
    AppendReads(node, names);
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto is_refused = [&](const std::string& name) {
        return scope->values.contains(name) && scope->values.at(name) == nullptr;
      };
      if (std::ranges::any_of(names, is_refused)) return true;
    }
    return false;
  }

  static bool IsOmittedArgument(const std::string& name, const Scope& scope) {
    const Scope* body = &scope;
    while (body->outer != nullptr) body = body->outer;
    return body->omitted.contains(name);
  }

  StatusOr<Values> Call(const Function& function, const Values& inputs, const AttributeMap& attributes,
                        const std::vector<bool>& wanted, Scope body) {
    const kiln_onnx::FunctionProto& proto = *function.proto;
    if (std::ssize(inputs) > proto.input_size() || std::ssize(wanted) > proto.output_size()) {
      return Invalid("its function has only %d inputs and %d outputs", proto.input_size(), proto.output_size());
    }
    body.opset = StandardOpset(proto.opset_import(), body.opset);
    body.arguments = attributes;
    for (const AttributeProto& fallback : function.defaults) body.arguments.emplace(fallback.name(), &fallback);
    for (int i = 0; i < proto.input_size(); ++i) {
      if (i < std::ssize(inputs) && inputs[i] != nullptr) {
        body.values[proto.input(i)] = inputs[i];
      } else {
        body.omitted.insert(proto.input(i));
      }
    }
    Names outputs(wanted.size());
    for (int i = 0; i < std::ssize(wanted); ++i) {
      if (wanted[i] && proto.output(i).empty()) return Invalid("output %d of its function has no name", i);
      if (wanted[i]) outputs[i] = proto.output(i);
    }
    return ImportBody(proto.node(), outputs, body);
  }

  BodyImporter BodyOf(const GraphProto& graph, const std::string& name, Scope& scope) {
    return [this, &graph, &name, &scope](const Values& inputs) -> StatusOr<Values> {
      Scope inner{scope.opset, scope.depth + 1, name + "/", &scope, scope.arguments};
      inner.AddWeights(graph);
      // Older exporters list every weight as an input too, after the others.
      const int count = static_cast<int>(inputs.size());
      if (graph.input_size() < count || (graph.input_size() > count && !inner.HasWeight(graph.input(count).name())))
        return Invalid("its body takes %d inputs, not %d", graph.input_size(), count);
      for (int i = 0; i < count; ++i) inner.values[graph.input(i).name()] = inputs[i];
      return ImportBody(graph.node(), OutputNames(graph), inner);
    };
  }

  const kiln_onnx::ModelProto& model_;
  const std::unordered_map<const kiln_onnx::TensorProto*, Tensor>& large_weights_;
  const ImportOptions& options_;
  DataFolder folder_{options_.path};
  FunctionLibrary functions_;
  ModelBuilder builder_;
  std::set<Value*, std::less<>> labels_;
  int64_t nodes_left_ = kMaxNodes;
};

}  // namespace

StatusOr<Graph> Import(const ParsedModel& parsed, const ImportOptions& options) {
  const kiln_onnx::ModelProto& model = parsed.proto;
  if (options.on_data_file) {
    for (const std::string& location : DataFiles(model.graph()))
      options.on_data_file(Utf8(NativePath(options.path).parent_path() / NativePath(location)));
  }
  for (const kiln_onnx::StringStringEntryProto& entry : model.metadata_props()) {
    if (options.on_metadata) options.on_metadata(entry.key(), entry.value());
  }
  return Importer(parsed, options).Run();
}

}  // namespace kiln::onnx_import
