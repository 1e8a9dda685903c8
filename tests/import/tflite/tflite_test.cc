// Small models with values worked out by hand. The zoo tests check the schema against real files.
#include <cmath>

#include <tflite_generated.h>

#include "kiln/import/import.h"
#include "kiln/ir/evaluate.h"
#include "support.h"

namespace kiln::test {
namespace {

namespace schema = tflite_import::schema;
using flatbuffers::Offset;
using schema::Activation;
using enum schema::BuiltinOperator;

// Tensor 0 is the input, and the last operator's result the output. Tensor i is named "ti".
class TfliteModel {
 public:
  explicit TfliteModel(const Shape& input) { AddTensor(input, schema::TensorType::FLOAT32, {}); }

  int Constant(const Tensor& tensor) {
    return AddTensor(tensor.shape(),
                     tensor.dtype() == DType::kFloat32 ? schema::TensorType::FLOAT32 : schema::TensorType::INT32,
                     tensor.bytes());
  }
  int Ints(Shape shape, const std::vector<int32_t>& values) { return Constant(Tensor::Of(std::move(shape), values)); }

  int AddTensor(const Shape& shape, schema::TensorType type, ByteView data, const std::vector<float>& scales = {}) {
    buffers_.push_back(schema::CreateBuffer(builder, builder.CreateVector(data.data(), data.size())));
    const std::vector<int32_t> dimensions(shape.begin(), shape.end());
    const auto quantization = schema::CreateQuantizationParametersDirect(builder, &scales);
    const std::string name = StrFormat("t%d", tensors_.size());
    tensors_.push_back(
        schema::CreateTensorDirect(builder, &dimensions, type, buffers_.size() - 1, name.c_str(), quantization));
    return static_cast<int>(tensors_.size()) - 1;
  }

  /// Like older converters, it fills in only the narrow code where that is enough.
  template <class Options = schema::AddOptions>
  int Add(schema::BuiltinOperator op, const std::vector<int32_t>& inputs, Offset<Options> options = 0) {
    const auto number = static_cast<int>(op);
    codes_.push_back(
        schema::CreateOperatorCode(builder, static_cast<int8_t>(std::min(number, 127)), 0, 1, number > 127 ? op : ADD));
    outputs_ = {AddTensor({}, schema::TensorType::FLOAT32, {})};
    const schema::Options type = options.IsNull() ? schema::Options::NONE : schema::OptionsTraits<Options>::enum_value;
    operators_.push_back(
        schema::CreateOperatorDirect(builder, codes_.size() - 1, &inputs, &outputs_, type, options.Union()));
    return outputs_[0];
  }

  ByteView Finish() {
    const std::vector<int32_t> inputs = {0};
    const std::vector subgraphs = {schema::CreateSubGraphDirect(builder, &tensors_, &inputs, &outputs_, &operators_)};
    schema::FinishModelBuffer(builder, schema::CreateModelDirect(builder, 3, &codes_, &subgraphs, &buffers_));
    return {builder.GetBufferPointer(), builder.GetSize()};
  }
  Tensor Run(const Tensor& x) { return Must(Evaluate(Must(ImportModel(Finish())), {&x, 1}))[0]; }

  flatbuffers::FlatBufferBuilder builder;

 private:
  std::vector<Offset<schema::Buffer>> buffers_;
  std::vector<Offset<schema::Tensor>> tensors_;
  std::vector<Offset<schema::OperatorCode>> codes_;
  std::vector<Offset<schema::Operator>> operators_;
  std::vector<int32_t> outputs_;
};

void AddStridedConv(TfliteModel& m) {
  m.Add(CONV_2D, {0, m.Constant(Floats({1, 1, 3, 1}, {1, 10, 100})), m.Constant(Floats({1}, {0.5}))},
        schema::CreateConv2DOptions(m.builder, schema::Padding::SAME, 2, 1));
}

}  // namespace

TEST_CASE("TFLite's SAME padding puts the odd element after") {
  TfliteModel m({1, 1, 4, 1});
  AddStridedConv(m);
  CHECK(m.Run(Floats({1, 1, 4, 1}, {1, 2, 3, 4})) == Floats({1, 1, 2, 1}, {321.5, 43.5}));
}

TEST_CASE("a TFLite depthwise convolution may have a multiplier, no bias and a fused activation") {
  TfliteModel m({1, 1, 1, 2});
  m.Add(DEPTHWISE_CONV_2D, {0, m.Constant(Floats({1, 1, 1, 4}, {1, -1, 2, 4})), -1},
        schema::CreateDepthwiseConv2DOptions(m.builder, schema::Padding::VALID, 1, 1, Activation::RELU6));
  CHECK(m.Run(Floats({1, 1, 1, 2}, {1, 2})) == Floats({1, 1, 1, 4}, {1, 0, 4, 6}));
}

TEST_CASE("TFLite's other operators") {
  TfliteModel m({1, 2, 2, 1});
  const auto run = [&] { return m.Run(Floats({1, 2, 2, 1}, {1, 2, 3, 8})); };
  SECTION("pools") {
    const int mean =
        m.Add(AVERAGE_POOL_2D, {0}, schema::CreatePool2DOptions(m.builder, schema::Padding::SAME, 1, 1, 2, 1));
    m.Add(MAX_POOL_2D, {mean}, schema::CreatePool2DOptions(m.builder, schema::Padding::VALID, 1, 1, 1, 2));
    CHECK(run() == Floats({1, 1, 2, 1}, {5.5, 8}));
  }
  SECTION("a dense layer that keeps its axes") {
    m.Add(FULLY_CONNECTED, {0, m.Constant(Floats({2, 1}, {1, -1}))},
          schema::CreateFullyConnectedOptions(m.builder, Activation::NONE, 0, true));
    CHECK(run() == Floats({1, 2, 2, 2}, {1, -1, 2, -2, 3, -3, 8, -8}));
  }
  SECTION("broadcast arithmetic") {
    const int difference =
        m.Add(SUB, {m.Constant(Floats({}, {4})), 0}, schema::CreateSubOptions(m.builder, Activation::RELU));
    m.Add(ADD, {m.Add(MUL, {m.Add(DIV, {difference, m.Constant(Floats({2, 1}, {1, 2}))}), 0}), 0});
    CHECK(run() == Floats({1, 2, 2, 1}, {4, 4, 6, 8}));
  }
  SECTION("functions") {
    m.Add(LOGISTIC, {m.Add(TANH, {m.Add(EXP, {m.Add(RELU, {m.Add(RELU6, {0})})})})});
    CHECK(ToVector(run())[0] == Approx(1 / (1 + std::exp(-std::tanh(std::exp(1))))));
  }
  SECTION("a reshape from either source, then softmax with a beta") {
    const int flat = m.Add(RESHAPE, {0}, schema::CreateReshapeOptions(m.builder, m.builder.CreateVector<int32_t>({4})));
    m.Add(SOFTMAX, {m.Add(RESHAPE, {flat, m.Ints({2}, {-1, 2})})},
          schema::CreateSoftmaxOptions(m.builder, std::log(2.0F)));
    ExpectClose(run(), Floats({2, 2}, {1.0 / 3, 2.0 / 3, 1.0 / 33, 32.0 / 33}), 1e-6);
  }
  SECTION("movement") {
    const int turned = m.Add(TRANSPOSE, {m.Add(SQUEEZE, {0}), m.Ints({2}, {1, 0})});
    const int padded = m.Add(PAD, {m.Add(MEAN, {0, m.Ints({2}, {-1, 1})}), m.Ints({2, 2}, {1, 0, 0, 0})});
    m.Add(CONCATENATION, {turned, padded}, schema::CreateConcatenationOptions(m.builder, -1));
    CHECK(run() == Floats({2, 4}, {1, 3, 0, 0, 2, 8, 2, 5}));
  }
}

TEST_CASE("one run lists every TFLite node that is refused") {
  TfliteModel m({1, 2});
  const int weights = m.AddTensor({1, 2}, schema::TensorType::INT8, AsBytes(std::string("ab")), {0.5});
  const int dense = m.Add(FULLY_CONNECTED, {0, weights});
  m.Add(GELU, {m.Add(RELU, {m.Add(ADD, {dense, m.Add(SVDF, {0})})})});
  ExpectError(ImportModel(m.Finish()),
              {"3 of the model's nodes", "node 't2' (FULLY_CONNECTED, version 1): tensor 't1': it is already quantised",
               "node 't3' (SVDF, version 1): the operator is not supported", "(GELU, version 1)"});
}

TEST_CASE("a damaged TFLite file gives an error or a valid graph, never a crash") {
  TfliteModel m({1, 1, 4, 1});
  AddStridedConv(m);
  const ByteView file = m.Finish();
  ExpectError(ImportModel(file.first(file.size() / 2)), {"truncated"});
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
