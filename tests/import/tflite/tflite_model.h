// Writes small TFLite files for tests.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "import/tflite/schema.h"
#include "kiln/import/import.h"
#include "kiln/ir/evaluate.h"
#include "support.h"

namespace kiln::test {

namespace schema = tflite_import::schema;

struct TfliteTensor {
  Shape shape;
  schema::TensorType type = schema::TensorType::FLOAT32;
  std::vector<float> scales;
  std::vector<int64_t> zero_points;
  int axis = 0;
  /// By default tensor i is named "ti".
  std::optional<std::string> name;
  bool is_variable = false;
  flatbuffers::Offset<schema::SparsityParameters> sparsity;
};

/// Tensor 0 is the input, in whose shape -1 is an open dimension. The last operator's result is the output.
class TfliteModel {
 public:
  explicit TfliteModel(const Shape& input, schema::TensorType type = schema::TensorType::FLOAT32,
                       std::vector<float> scales = {}, std::vector<int64_t> zero_points = {}) {
    AddTensor({input, type, std::move(scales), std::move(zero_points)});
  }

  int AddTensor(const TfliteTensor& tensor, ByteView data = {}) {
    return AddTensor(tensor, schema::CreateBuffer(builder, builder.CreateVector(data.data(), data.size())));
  }
  int AddTensor(const TfliteTensor& tensor, flatbuffers::Offset<schema::Buffer> buffer) {
    buffers_.push_back(buffer);
    const std::vector<int32_t> signature(tensor.shape.begin(), tensor.shape.end());
    std::vector<int32_t> shape = signature;
    std::ranges::replace(shape, -1, 1);
    const auto quantization =
        schema::CreateQuantizationParametersDirect(builder, &tensor.scales, &tensor.zero_points, 0, tensor.axis);
    const std::string name = tensor.name.value_or(Formatted("t%d", tensors_.size()));
    tensors_.push_back(schema::CreateTensorDirect(builder, &shape, tensor.type, buffers_.size() - 1, name.c_str(),
                                                  quantization, tensor.is_variable, tensor.sparsity, &signature));
    return static_cast<int>(tensors_.size()) - 1;
  }
  template <class T>
  int Constant(const TfliteTensor& tensor, const std::vector<T>& values) {
    return AddTensor(tensor, AsBytes(values));
  }
  int Constant(const Tensor& floats) { return AddTensor({floats.shape()}, floats.bytes()); }
  int Ints(const Shape& shape, const std::vector<int32_t>& values) {
    return Constant({shape, schema::TensorType::INT32}, values);
  }

  template <class Options = schema::AddOptions>
  int Add(schema::BuiltinOperator op, const std::vector<int32_t>& inputs, flatbuffers::Offset<Options> options = 0,
          const TfliteTensor& result = {}, const char* custom_name = nullptr) {
    outputs_ = {AddTensor(result)};
    AddOperator(op, inputs, outputs_, options, custom_name);
    return outputs_[0];
  }
  template <class Options = schema::AddOptions>
  void AddWithoutResult(schema::BuiltinOperator op, const std::vector<int32_t>& inputs,
                        flatbuffers::Offset<Options> options = 0) {
    AddOperator(op, inputs, {}, options, nullptr);
  }
  /// An operator with no options.
  int Add(schema::BuiltinOperator op, const std::vector<int32_t>& inputs, const TfliteTensor& result) {
    return Add<schema::AddOptions>(op, inputs, 0, result);
  }

  /// Makes the operators so far the next subgraph, counting from 1, and gives its number. Its input is tensor 0 too.
  int EndSubgraph(bool has_input_and_output = true) {
    const std::vector<int32_t> inputs(has_input_and_output ? 1 : 0);
    if (!has_input_and_output) outputs_.clear();
    subgraphs_.push_back(schema::CreateSubGraphDirect(builder, &tensors_, &inputs, &outputs_, &operators_));
    operators_.clear();
    return static_cast<int>(subgraphs_.size());
  }

  /// With `again`, the output is listed a second time under that name.
  void AddSignature(const char* key, int subgraph, const char* input, const char* output, int output_tensor,
                    const char* again = nullptr) {
    const std::vector inputs = {schema::CreateTensorMapDirect(builder, input, 0)};
    std::vector outputs = {schema::CreateTensorMapDirect(builder, output, output_tensor)};
    if (again != nullptr) {
      outputs.push_back(schema::CreateTensorMapDirect(builder, again, output_tensor));
      outputs_.push_back(output_tensor);
    }
    signatures_.push_back(schema::CreateSignatureDirect(builder, &inputs, &outputs, key, subgraph));
  }

  ByteView File() {
    if (!std::exchange(finished_, true)) {
      EndSubgraph();
      std::ranges::rotate(subgraphs_, subgraphs_.end() - 1);
      schema::FinishModelBuffer(builder,
                                schema::CreateModelDirect(builder, 3, &codes_, &subgraphs_, &buffers_, &signatures_));
    }
    return {builder.GetBufferPointer(), builder.GetSize()};
  }
  Graph Import(const ImportOptions& options = {}) { return Must(ImportModel(Seed(File()), options)); }
  Tensor Run(const Tensor& x, const ImportOptions& options = {}) { return Must(Evaluate(Import(options), {&x, 1}))[0]; }
  Tensor RunCompiled(const Tensor& x) { return RunFile(Must(CompileModel(File())).bytes, {&x, 1})[0]; }

  flatbuffers::FlatBufferBuilder builder;

 private:
  // Like older converters, it fills in only the narrow code where that is enough.
  template <class Options>
  void AddOperator(schema::BuiltinOperator op, const std::vector<int32_t>& inputs, const std::vector<int32_t>& outputs,
                   flatbuffers::Offset<Options> options, const char* custom_name) {
    const auto number = static_cast<int>(op);
    codes_.push_back(schema::CreateOperatorCodeDirect(builder, static_cast<int8_t>(std::min(number, 127)), custom_name,
                                                      1, number > 127 ? op : schema::BuiltinOperator::ADD));
    const schema::Options type = options.IsNull() ? schema::Options::NONE : schema::OptionsTraits<Options>::enum_value;
    operators_.push_back(
        schema::CreateOperatorDirect(builder, codes_.size() - 1, &inputs, &outputs, type, options.Union()));
  }

  std::vector<flatbuffers::Offset<schema::Buffer>> buffers_;
  std::vector<flatbuffers::Offset<schema::Tensor>> tensors_;
  std::vector<flatbuffers::Offset<schema::OperatorCode>> codes_;
  std::vector<flatbuffers::Offset<schema::Operator>> operators_;
  std::vector<flatbuffers::Offset<schema::SubGraph>> subgraphs_;
  std::vector<flatbuffers::Offset<schema::Signature>> signatures_;
  std::vector<int32_t> outputs_;
  bool finished_ = false;
};

/// With any one byte changed, the file must give an error or a valid graph.
inline void ExpectSurvivesDamage(ByteView file) {
  for (size_t i = 0; i < file.size(); ++i) {
    for (const uint8_t value : {0, 1, 0x7F, 0x80, 0xFF}) {
      Bytes damaged(file.begin(), file.end());
      damaged[i] = value;
      const StatusOr<Graph> graph = ImportModel(damaged);
      REQUIRE((graph.ok() ? Verify(*graph).ok() : !absl::IsInternal(graph.status())));
    }
  }
}

}  // namespace kiln::test
