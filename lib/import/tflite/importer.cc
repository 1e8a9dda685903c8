// Walks one subgraph of a TFLite model, and any that it calls.
#include "import/tflite/importer.h"

#include <algorithm>
#include <unordered_map>

#include "import/cut.h"
#include "import/tflite/operators.h"
#include "import/tflite/packed_files.h"
#include "import/tflite/signatures.h"
#include "import/tflite/variables.h"
#include "kiln/base/text.h"

namespace kiln::tflite_import {
namespace {

using schema::BuiltinOperator;

constexpr int kMaxCallDepth = 16;
constexpr int64_t kMaxInlinedNodes = 200'000;

// A name for each tensor that no other has: its own, followed by "#" and its index if that is empty or repeated.
std::vector<std::string> UniqueNames(const schema::SubGraph& subgraph) {
  std::vector<std::string> names(flatbuffers::VectorLength(subgraph.tensors()));
  std::unordered_map<std::string, int> counts;
  for (size_t i = 0; i < names.size(); ++i) ++counts[names[i] = NameOf(*subgraph.tensors()->Get(i))];
  for (size_t i = 0; i < names.size(); ++i) {
    if (!names[i].empty() && counts[names[i]] == 1) continue;
    do names[i] += Formatted("#%d", i);
    while (counts[names[i]]++ > 0);
  }
  return names;
}

// One visit to a subgraph. A value is null if its producer was refused.
struct Frame {
  const schema::SubGraph& subgraph;
  std::unordered_map<int64_t, Value*> values;

  StatusOr<const schema::Tensor*> tensor(int64_t index) const { return At(subgraph.tensors(), index, "tensor"); }
  size_t node_count() const { return flatbuffers::VectorLength(subgraph.operators()); }
};

class Importer final : public ModelScope {
 public:
  Importer(ByteView file, const schema::SubGraph& main, Signature signature, const ImportOptions& options)
      : file_(file),
        model_(*schema::GetModel(file.data())),
        options_(options),
        builder_(options),
        main_{main},
        signature_(std::move(signature)),
        names_(UniqueNames(main)),
        variables_(model_, main, *this, builder_) {}

  StatusOr<Graph> Run() {
    KILN_ASSIGN_OR_RETURN(Ints outputs, FindTensors("output", options_.outputs));
    KILN_ASSIGN_OR_RETURN(const Ints next_states, FindTensors("state", builder_.StateOutputs()));
    if (outputs.empty()) {
      outputs = ToInts(main_.subgraph.outputs());
      for (const int64_t index : next_states) std::erase(outputs, index);
    }
    const size_t first_kept = outputs.size();
    KILN_ASSIGN_OR_RETURN(const Ints kept, FindTensors("keep", options_.kept));
    std::vector<std::string> given_names = options_.outputs;
    given_names.resize(first_kept);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (std::ranges::count(outputs, kept[i]) > 0) continue;
      outputs.push_back(kept[i]);
      given_names.push_back(options_.kept[i]);
    }
    KILN_RETURN_IF_ERROR(ImportInputs());
    KILN_RETURN_IF_ERROR(variables_.Start());
    std::vector<SourceNode> nodes;
    for (size_t i = 0; i < main_.node_count(); ++i) {
      const schema::Operator& proto = *main_.subgraph.operators()->Get(i);
      variables_.AddAccesses(
          proto, nodes.emplace_back(SourceNode{NamesOf(ToInts(proto.inputs())), NamesOf(ToInts(proto.outputs()))}));
    }
    std::vector<std::string> wanted = NamesOf(outputs);
    std::ranges::copy(NamesOf(next_states), std::back_inserter(wanted));
    const std::vector<bool> needed = variables_.NeededInAnyRun(nodes, wanted);
    Ints computed;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!needed[i]) continue;
      const schema::Operator& proto = *main_.subgraph.operators()->Get(i);
      KILN_ASSIGN_OR_RETURN(nodes[i].refused, ImportOrRefuse(main_, proto));
      std::ranges::copy_if(ToInts(proto.outputs()), std::back_inserter(computed), [&](int64_t index) {
        return main_.values[index] != nullptr && main_.values[index]->constant() == nullptr;
      });
    }
    KILN_RETURN_IF_ERROR(builder_.CheckRefusals(SuggestCut(nodes, NamesOf(outputs), NamesOf(computed))));

    for (size_t i = 0; i < outputs.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, main_.tensor(outputs[i]));
      KILN_ASSIGN_OR_RETURN(Value* value, LookupOutput(main_, outputs[i]));
      const std::string name =
          given_names[i].empty() ? InterfaceName(*tensor, outputs[i], signature_.outputs) : given_names[i];
      KILN_RETURN_IF_ERROR(builder_.AddOutput(name, value, i >= first_kept));
    }
    for (size_t i = 0; i < next_states.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(Value* next, LookupOutput(main_, next_states[i]));
      KILN_RETURN_IF_ERROR(builder_.SetNamedState(builder_.StateOutputs()[i], next));
    }
    KILN_RETURN_IF_ERROR(variables_.Finish());
    return builder_.Finish();
  }

  StatusOr<Values> Inline(int64_t index, const Values& inputs) override {
    KILN_ASSIGN_OR_RETURN(const schema::SubGraph* subgraph, At(model_.subgraphs(), index, "subgraph"));
    Frame frame{*subgraph};
    const Ints parameters = ToInts(subgraph->inputs());
    if (parameters.size() != inputs.size()) {
      return Invalid("subgraph %d takes %d inputs, but is given %d", index, parameters.size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) frame.values[parameters[i]] = inputs[i];
    inlined_nodes_ += 1 + static_cast<int64_t>(frame.node_count());
    if (depth_ == kMaxCallDepth || inlined_nodes_ > kMaxInlinedNodes) {
      return TooLarge("its subgraphs come to over %d nodes, or call each other over %d deep", kMaxInlinedNodes,
                      kMaxCallDepth);
    }

    ++depth_;
    const size_t refusals = builder_.refusal_count();
    const Status status = ImportAll(frame);
    --depth_;
    KILN_RETURN_IF_ERROR(WithContext(builder_.WithdrawRefusals(refusals), Formatted("subgraph %d", index)));
    KILN_RETURN_IF_ERROR(WithContext(status, Formatted("subgraph %d", index)));
    Values outputs;
    for (const int64_t output : ToInts(subgraph->outputs())) {
      KILN_ASSIGN_OR_RETURN(outputs.emplace_back(), LookupOutput(frame, output));
      if (outputs.back() == nullptr) return Invalid("output %d of subgraph %d has no value", output, index);
    }
    return outputs;
  }

 private:
  std::vector<std::string> NamesOf(const Ints& indices) const {
    std::vector<std::string> names;
    for (const int64_t index : indices) {
      if (index >= 0 && index < std::ssize(names_)) names.push_back(names_[index]);
    }
    return names;
  }

  // Without --signature, a tensor's own name comes first.
  bool IsSignatureName(const std::string& name) const {
    return !options_.signature.empty() || std::ranges::count(names_, name) == 0;
  }

  // An input or output has the signature's name if that was asked for, or if an option calls it so. Each name is taken
  // once, since two outputs may be one tensor.
  std::string InterfaceName(const schema::Tensor& tensor, int64_t index,
                            std::map<std::string, int64_t>& aliases) const {
    for (const auto& [alias, meant] : aliases) {
      const bool is_used = !options_.signature.empty() || options_.used_names.contains(alias) ||
                           options_.input_shapes.contains(alias) || options_.constants.contains(alias) ||
                           options_.states.contains(alias);
      if (meant == index && is_used && IsSignatureName(alias)) return aliases.extract(alias).key();
    }
    return NameOf(tensor);
  }

  StatusOr<Ints> FindTensors(std::string_view option, const std::vector<std::string>& names) const {
    const Ints own = ToInts(main_.subgraph.outputs());
    Ints chosen;
    for (const std::string& name : names) {
      const auto alias = signature_.outputs.find(name);
      chosen.push_back(alias != signature_.outputs.end() && IsSignatureName(name)
                           ? alias->second
                           : std::ranges::find(names_, name) - names_.begin());
      if (chosen.back() < std::ssize(names_)) continue;
      std::vector<std::string> namesakes, outputs;
      for (const std::string& unique : names_) {
        if (unique.starts_with(name + "#")) namesakes.push_back(Quoted(unique));
      }
      if (!namesakes.empty()) return BadUsage("--%s %s must be one of %s", option, Quoted(name), Join(namesakes, ", "));
      for (const std::string& output : NamesOf(own)) outputs.push_back(Quoted(output));
      for (const auto& [output, index] : signature_.outputs) outputs.push_back(Quoted(output));
      return BadUsage("--%s %s names no tensor of the model, whose own outputs have the names %s%s", option,
                      Quoted(name), Join(outputs, ", "),
                      signature_.others.empty() ? "" : "; --signature may also be " + signature_.others);
    }
    return chosen;
  }

  Status ImportInputs() {
    const Ints indices = ToInts(main_.subgraph.inputs());
    std::vector<DeclaredInput> declared;
    for (const int64_t index : indices) {
      KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, main_.tensor(index));
      KILN_ASSIGN_OR_RETURN(const Encoding encoding,
                            WithContext(ReadEncoding(*tensor), "input " + Quoted(NameOf(*tensor))));
      // The signature has -1 where the shape has a placeholder.
      const bool has_signature = flatbuffers::VectorLength(tensor->shape_signature()) > 0;
      const Shape shape = ToInts(has_signature ? tensor->shape_signature() : tensor->shape());
      declared.push_back(
          {InterfaceName(*tensor, index, signature_.inputs), encoding.dtype, shape, {}, encoding.quantization});
    }
    KILN_ASSIGN_OR_RETURN(const Values values, builder_.AddInputs(declared));
    for (size_t i = 0; i < values.size(); ++i) main_.values[indices[i]] = values[i];
    return OkStatus();
  }

  Built Lookup(const Frame& frame, int64_t index) {
    if (const auto found = frame.values.find(index); found != frame.values.end()) return found->second;
    KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, frame.tensor(index));
    if (Value* const* variable = variables_.Of(tensor)) return *variable;
    Value*& constant = constants_[tensor];
    if (constant != nullptr) return constant;
    const std::string subject = "tensor " + Quoted(NameOf(*tensor));
    if (tensor->sparsity() != nullptr)
      KILN_RETURN_IF_ERROR(WithContext(builder_.ReserveTable(ToInts(tensor->shape())), subject));
    KILN_ASSIGN_OR_RETURN(Tensor values, WithContext(ReadConstant(*tensor, file_), subject));
    return constant = builder_.Constant(std::move(values));
  }

  // Lookup for a subgraph's output. A complex tensor or a list slice cannot be one, since its Value is only a stand-in.
  Built LookupOutput(const Frame& frame, int64_t index) {
    KILN_ASSIGN_OR_RETURN(Value* value, Lookup(frame, index));
    if (!imaginary_parts.contains(value) && !list_slices.contains(value)) return value;
    return Unsupported("output %s is %s", Quoted(NameOf(**frame.tensor(index))),
                       list_slices.contains(value)
                           ? "of a size that depends on the model's inputs"
                           : "complex; end the model at its magnitude, or at its real and imaginary parts");
  }

  Status ImportAll(Frame& frame) {
    for (size_t i = 0; i < frame.node_count() && inlined_nodes_ <= kMaxInlinedNodes; ++i)
      KILN_RETURN_IF_ERROR(ImportOrRefuse(frame, *frame.subgraph.operators()->Get(i)).status());
    return inlined_nodes_ <= kMaxInlinedNodes ? OkStatus()
                                              : TooLarge("its subgraphs come to over %d nodes", kMaxInlinedNodes);
  }

  // Whether it was refused. Fails only if the file is damaged. An operator has no name, so it takes its output's.
  StatusOr<bool> ImportOrRefuse(Frame& frame, const schema::Operator& proto) {
    KILN_ASSIGN_OR_RETURN(const schema::OperatorCode* entry,
                          At(model_.operator_codes(), proto.code_index(), "operator code"));
    const Ints outputs = ToInts(proto.outputs());
    const schema::Tensor* output = outputs.empty() ? nullptr : frame.tensor(outputs[0]).value_or(nullptr);
    const std::string name = output == nullptr ? "" : &frame == &main_ ? names_[outputs[0]] : NameOf(*output);
    const std::string custom_name = flatbuffers::GetString(entry->custom_name());

    builder_.BeginNode(name);
    const StatusOr<Values> results = ImportNode(frame, proto, FindOperator(CodeOf(*entry), custom_name));
    if (!results.ok()) {
      const std::string op = OperatorName(CodeOf(*entry), custom_name);
      builder_.Refuse(name, Formatted("%s, version %d", op, entry->version()), results.status());
    }
    for (size_t i = 0; i < outputs.size(); ++i) frame.values[outputs[i]] = results.ok() ? (*results)[i] : nullptr;
    return !results.ok();
  }

  // The results are null if an input comes from a refused node, since then nothing more can be learnt about this one.
  StatusOr<Values> ImportNode(Frame& frame, const schema::Operator& proto, const OperatorRow* row) {
    if (row == nullptr) return Unsupported("the operator is not supported");
    TfliteNode node{proto, *this};
    KILN_ASSIGN_OR_RETURN(node.custom_options, StoredBytes(proto.custom_options(), proto.custom_options_offset(),
                                                           proto.custom_options_size(), file_));
    for (const int64_t index : ToInts(proto.outputs())) {
      KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, frame.tensor(index));
      // DENSIFY's float16 result is a constant, and like all of those it is held as float32.
      const bool halves = row->code == BuiltinOperator::DENSIFY && tensor->type() == schema::TensorType::FLOAT16;
      const bool is_complex = tensor->type() == schema::TensorType::COMPLEX64;
      KILN_ASSIGN_OR_RETURN(node.outputs.emplace_back(), halves || is_complex
                                                             ? Encoding{DType::kFloat32, {}, is_complex}
                                                             : WithContext(ReadEncoding(*tensor), "its output"));
    }
    const Ints inputs = ToInts(proto.inputs());
    bool complete = true;
    for (const int64_t index : inputs) {
      KILN_ASSIGN_OR_RETURN(node.inputs.emplace_back(), index == -1 ? nullptr : Lookup(frame, index));
      complete = complete && (index == -1 || node.inputs.back() != nullptr);
    }
    if (!complete) return Values(node.outputs.size());
    const Values given = node.inputs;

    const auto reads_any = [&](const auto& map) {
      return std::ranges::any_of(node.inputs, [&](const Value* input) { return map.contains(input); });
    };
    if (reads_any(list_slices) && row->code != BuiltinOperator::CONCATENATION)
      return Unsupported("the size of its input must be known when compiling, but depends on the model's inputs");
    const RealOperator apply = [&](TfliteNode& real) { return ApplyWithLengths(*row, real, builder_); };
    const bool is_complex = reads_any(imaginary_parts) || std::ranges::any_of(node.outputs, &Encoding::is_complex);
    KILN_ASSIGN_OR_RETURN(Values results, is_complex ? ApplyToComplex(row->code, node, builder_, apply) : apply(node));
    if (results.size() != node.outputs.size()) {
      return Invalid("it must have %d outputs, but has %d", results.size(), node.outputs.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (list_slices.contains(results[i]) || row->gives_floats) continue;
      KILN_ASSIGN_OR_RETURN(results[i], Encoded(builder_, results[i], node.outputs[i]));
    }
    for (size_t i = 0; const int64_t index : ToInts(proto.outputs())) {
      if (Value** variable = variables_.Of(frame.tensor(index).value_or(nullptr))) *variable = results[i];
      ++i;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (Value** variable = variables_.Of(frame.tensor(inputs[i]).value_or(nullptr));
          variable != nullptr && node.inputs[i] != given[i])
        *variable = node.inputs[i];
    }
    return results;
  }

  ByteView file_;
  const schema::Model& model_;
  const ImportOptions& options_;
  ModelBuilder builder_;
  Frame main_;
  Signature signature_;
  std::vector<std::string> names_;                               // Of the main subgraph's tensors.
  std::unordered_map<const schema::Tensor*, Value*> constants_;  // Shared by every visit to a subgraph.
  Variables variables_;
  int depth_ = 0;
  int64_t inlined_nodes_ = 0;
};

}  // namespace

bool Recognizes(ByteView bytes) { return bytes.size() >= 8 && schema::ModelBufferHasIdentifier(bytes.data()); }

StatusOr<Graph> Import(ByteView bytes, const ImportOptions& options) {
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return TooLarge("the model is over the limit of 2 GiB");
  Bytes copy;  // Fields are read in place, and the caller's memory may start anywhere.
  if (reinterpret_cast<uintptr_t>(bytes.data()) % alignof(std::max_align_t) != 0) AppendBytes(copy, bytes);
  const ByteView aligned = copy.empty() ? bytes : copy;
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  if (!schema::VerifyModelBuffer(verifier)) {
    return Invalid("this TFLite model is truncated or damaged; export or download it again");
  }
  const schema::Model& model = *schema::GetModel(aligned.data());
  KILN_ASSIGN_OR_RETURN(Signature signature, ChooseSignature(model, options));
  KILN_ASSIGN_OR_RETURN(const schema::SubGraph* main, At(model.subgraphs(), signature.subgraph, "subgraph"));
  if (options.on_metadata) {
    for (const auto& [name, text] : PackedFiles(bytes)) options.on_metadata(name, text);
  }
  return Importer(aligned, *main, std::move(signature), options).Run();
}

}  // namespace kiln::tflite_import
