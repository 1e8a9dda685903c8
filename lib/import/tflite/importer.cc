// Walks the first subgraph of a TFLite model. The FlatBuffers verifier checks offsets but not indices, so every index
// is checked here.
#include "import/tflite/importer.h"

#include <unordered_map>

#include "import/tflite/operators.h"
#include "kiln/base/text.h"

namespace kiln::tflite_import {
namespace {

template <class T>
StatusOr<const T*> At(const flatbuffers::Vector<flatbuffers::Offset<T>>* list, int64_t index, std::string_view what) {
  if (list == nullptr || index < 0 || index >= list->size()) return Invalid("the file has no %s %d", what, index);
  return list->Get(static_cast<uint32_t>(index));
}

std::string NameOf(const schema::Tensor& tensor) { return flatbuffers::GetString(tensor.name()); }

StatusOr<DType> ReadDType(const schema::Tensor& tensor) {
  const schema::QuantizationParameters* quantization = tensor.quantization();
  const bool has_scale = quantization != nullptr && flatbuffers::VectorLength(quantization->scale()) > 0;
  if (tensor.sparsity() != nullptr) return Unsupported("sparse tensors are not supported");
  if (tensor.is_variable()) return Unsupported("tensors that keep state between runs are not supported");
  if (tensor.type() == schema::TensorType::FLOAT32) return DType::kFloat32;
  if (has_scale) return Unsupported("it is already quantised; convert the model as float32");
  if (tensor.type() == schema::TensorType::INT32) return DType::kInt32;
  if (tensor.type() == schema::TensorType::INT64) return DType::kInt64;
  return Unsupported("element type %s is not supported; convert the model as float32",
                     EnumNameTensorType(tensor.type()));
}

class Importer {
 public:
  Importer(const schema::Model& model, const schema::SubGraph& subgraph, const ImportOptions& options)
      : model_(model), subgraph_(subgraph), builder_(options, Layout::kNhwc) {}

  StatusOr<Graph> Run() {
    KILN_RETURN_IF_ERROR(ImportInputs());
    for (size_t i = 0; i < flatbuffers::VectorLength(subgraph_.operators()); ++i) {
      KILN_RETURN_IF_ERROR(ImportOrRefuse(*subgraph_.operators()->Get(i)));
    }
    KILN_RETURN_IF_ERROR(builder_.CheckRefusals());

    for (const int64_t index : ToInts(subgraph_.outputs())) {
      KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, TensorAt(index));
      KILN_ASSIGN_OR_RETURN(Value* value, Lookup(index));
      KILN_RETURN_IF_ERROR(builder_.AddOutput(NameOf(*tensor), value));
    }
    return builder_.Finish();
  }

 private:
  StatusOr<const schema::Tensor*> TensorAt(int64_t index) const { return At(subgraph_.tensors(), index, "tensor"); }

  Status ImportInputs() {
    const std::vector<int64_t> indices = ToInts(subgraph_.inputs());
    std::vector<DeclaredInput> declared;
    for (const int64_t index : indices) {
      KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, TensorAt(index));
      KILN_ASSIGN_OR_RETURN(const DType dtype, WithContext(ReadDType(*tensor), "input " + Quoted(NameOf(*tensor))));
      // The signature has -1 where the shape has a placeholder.
      const bool has_signature = flatbuffers::VectorLength(tensor->shape_signature()) > 0;
      declared.push_back({NameOf(*tensor), dtype, ToInts(has_signature ? tensor->shape_signature() : tensor->shape())});
    }
    KILN_ASSIGN_OR_RETURN(const std::vector<Value*> values, builder_.AddInputs(declared));
    for (size_t i = 0; i < values.size(); ++i) values_[indices[i]] = values[i];
    return OkStatus();
  }

  StatusOr<Tensor> ReadConstant(const schema::Tensor& tensor) const {
    KILN_ASSIGN_OR_RETURN(const DType dtype, ReadDType(tensor));
    KILN_ASSIGN_OR_RETURN(const schema::Buffer* buffer, At(model_.buffers(), tensor.buffer(), "buffer"));
    const ByteView data =
        buffer->data() != nullptr ? ByteView(buffer->data()->data(), buffer->data()->size()) : ByteView();
    return Tensor::FromBytes({dtype, ToInts(tensor.shape())}, data);
  }

  // Null for a tensor whose producer was refused.
  Built Lookup(int64_t index) {
    if (const auto found = values_.find(index); found != values_.end()) return found->second;
    KILN_ASSIGN_OR_RETURN(const schema::Tensor* tensor, TensorAt(index));
    KILN_ASSIGN_OR_RETURN(Tensor constant, WithContext(ReadConstant(*tensor), "tensor " + Quoted(NameOf(*tensor))));
    return values_[index] = builder_.Constant(std::move(constant));
  }

  // Fails only if the file is damaged. An operator has no name of its own, so it takes its output's.
  Status ImportOrRefuse(const schema::Operator& proto) {
    KILN_ASSIGN_OR_RETURN(const schema::OperatorCode* entry,
                          At(model_.operator_codes(), proto.code_index(), "operator code"));
    const std::vector<int64_t> outputs = ToInts(proto.outputs());
    const schema::Tensor* output = outputs.empty() ? nullptr : TensorAt(outputs[0]).value_or(nullptr);
    const std::string name = output != nullptr ? NameOf(*output) : "";
    // Older files fill in only the narrow field, and newer ones put a placeholder there when the code does not fit.
    const auto code = std::max(entry->code(), static_cast<schema::BuiltinOperator>(entry->narrow_code()));

    builder_.BeginNode(name);
    const Built result = ImportNode(proto, code, output);
    if (!result.ok()) {
      std::string op = EnumNameBuiltinOperator(code);
      if (op.empty()) op = StrFormat("operator %d", static_cast<int>(code));
      if (entry->custom_name() != nullptr) op += " " + Printable(entry->custom_name()->str());
      builder_.Refuse(StrFormat("node %s (%s, version %d)", Quoted(name), op, entry->version()), result.status());
    }
    for (const int64_t index : outputs) values_[index] = result.value_or(nullptr);
    return OkStatus();
  }

  // Null if an input comes from a refused node, since then nothing more can be learnt about this one.
  Built ImportNode(const schema::Operator& proto, schema::BuiltinOperator code, const schema::Tensor* output) {
    const OperatorFunction import = FindOperator(code);
    if (import == nullptr) return Unsupported("the operator is not supported");
    if (output == nullptr || proto.outputs()->size() != 1) return Invalid("it must have one output");
    KILN_RETURN_IF_ERROR(WithContext(ReadDType(*output).status(), "its output"));

    TfliteNode node{proto};
    bool complete = true;
    for (const int64_t index : ToInts(proto.inputs())) {
      KILN_ASSIGN_OR_RETURN(Value* input, index == -1 ? nullptr : Lookup(index));
      complete = complete && (index == -1 || input != nullptr);
      node.inputs.push_back(input);
    }
    return complete ? import(node, builder_) : nullptr;
  }

  const schema::Model& model_;
  const schema::SubGraph& subgraph_;
  ModelBuilder builder_;
  std::unordered_map<int64_t, Value*> values_;
};

}  // namespace

bool Recognizes(ByteView bytes) { return bytes.size() >= 8 && schema::ModelBufferHasIdentifier(bytes.data()); }

StatusOr<Graph> Import(ByteView bytes, const ImportOptions& options) {
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return TooLarge("the model is over the limit of 2 GiB");
  Bytes aligned;  // Fields are read in place, and the caller's memory may start anywhere.
  AppendBytes(aligned, bytes);
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  if (!schema::VerifyModelBuffer(verifier)) {
    return Invalid("this TFLite model is truncated or damaged; export or download it again");
  }
  const schema::Model* model = schema::GetModel(aligned.data());
  KILN_ASSIGN_OR_RETURN(const schema::SubGraph* subgraph, At(model->subgraphs(), 0, "subgraph"));
  return Importer(*model, *subgraph, options).Run();
}

}  // namespace kiln::tflite_import
