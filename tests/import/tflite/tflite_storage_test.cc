// The ways in which a TFLite file stores values, and that a quantised one keeps its scales.
#include "import/tflite/tflite_model.h"

namespace kiln::test {
namespace {

using enum schema::BuiltinOperator;
using Type = schema::TensorType;

const Node& OnlyWeighted(const Graph& graph) {
  const auto weighted = [](const Node* node) { return node->op().info().has_weights; };
  REQUIRE(std::ranges::count_if(graph.order(), weighted) == 1);
  return **std::ranges::find_if(graph.order(), weighted);
}

template <class T>
Tensor Stored(const Shape& shape, const std::vector<T>& values, float scale, int32_t zero_point) {
  return Tensor::Of(shape, values).ViewAs({DTypeOf<T>(), shape, Quantization::PerTensor(scale, zero_point)});
}

}  // namespace

TEST_CASE("an int8 TFLite convolution keeps its scales") {
  TfliteModel m({1, 1, 1, 2}, Type::INT8, {0.5}, {-3});
  const int weights = m.Constant<int8_t>({{1, 1, 1, 2}, Type::INT8, {0.25, 2}, {0, 0}, 3}, {4, -1});
  // The bias is right, or has its weights' axis as in old files, or has no scales.
  const TfliteTensor bias =
      GENERATE(TfliteTensor{{2}, Type::INT32, {0.125, 1}, {0, 0}},
               TfliteTensor{{2}, Type::INT32, {0.125, 1}, {0, 0}, 3}, TfliteTensor{{2}, Type::INT32});
  m.Add(DEPTHWISE_CONV_2D, {0, weights, m.Constant<int32_t>(bias, {8, 1})},
        schema::CreateDepthwiseConv2DOptions(m.builder, schema::Padding::VALID, 1, 1), {{}, Type::INT8, {0.25}, {10}});

  const Graph graph = m.Import();
  const Node& conv = OnlyWeighted(graph);
  CHECK(conv.input(0)->type() == TensorType{DType::kInt8, {1, 2, 1, 1}, Quantization::PerTensor(0.5, -3)});
  CHECK(conv.input(1)->type() == TensorType{DType::kInt8, {2, 1, 1, 1}, Quantization{{0.25, 2}, {0, 0}}});
  CHECK(conv.input(2)->type() == TensorType{DType::kInt32, {2}, Quantization{{0.125, 1}, {0, 0}}});
  // 2 * 1 + 1 and 4 * -2 + 1.
  const Tensor x = Stored<int8_t>({1, 1, 1, 2}, {1, 5}, 0.5, -3);
  CHECK(m.Run(x) == Stored<int8_t>({1, 1, 1, 2}, {22, -18}, 0.25, 10));
  CHECK(m.RunCompiled(x) == m.Run(x));
  ExpectSurvivesDamage(m.File());
}

TEST_CASE("an int8 TFLite transposed convolution keeps a scale for each channel") {
  TfliteModel m({1, 1, 1, 1}, Type::INT8, {1}, {0});
  const int weights = m.Constant<int8_t>({{2, 1, 2, 1}, Type::INT8, {0.5, 3}}, {2, 4, -1, 5});
  m.Add(TRANSPOSE_CONV, {m.Ints({4}, {1, 1, 2, 2}), weights, 0},
        schema::CreateTransposeConvOptions(m.builder, schema::Padding::VALID, 2, 1), {{}, Type::INT8, {1}});
  const Graph graph = m.Import();
  CHECK(OnlyWeighted(graph).input(1)->type().quantization == Quantization{{0.5, 3, 0.5, 3}, {0, 0, 0, 0}});
  CHECK(m.RunCompiled(Stored<int8_t>({1, 1, 1, 1}, {2}, 1, 0)) == Stored<int8_t>({1, 1, 2, 2}, {2, -6, 4, 30}, 1, 0));
}

TEST_CASE("legacy uint8 TFLite weights have a zero point, and the result saturates") {
  TfliteModel m({1, 2}, Type::UINT8, {1}, {128});
  m.Add(FULLY_CONNECTED, {0, m.Constant<uint8_t>({{2, 2}, Type::UINT8, {0.5}, {100}}, {102, 96, 200, 200})},
        {{}, Type::UINT8, {1}, {7}});
  CHECK(m.Run(Stored<uint8_t>({1, 2}, {138, 129}, 1, 128)) == Stored<uint8_t>({1, 2}, {15, 255}, 1, 7));
}

TEST_CASE("hybrid TFLite weights stay 8-bit, even where an old file calls them unsigned") {
  TfliteModel m({1, 2});
  m.Add(FULLY_CONNECTED, {0, m.Constant<int8_t>({{1, 2}, GENERATE(Type::INT8, Type::UINT8), {0.5}}, {3, -4})});
  const Graph graph = m.Import();
  CHECK(OnlyWeighted(graph).input(1)->type() == TensorType{DType::kInt8, {1, 2}, Quantization::PerTensor(0.5, 0)});
  CHECK(m.Run(Floats({1, 2}, {1, 0.25})) == Floats({1, 1}, {1}));
}

TEST_CASE("a TFLite scale of zero means plain integers, or a dead channel") {
  TfliteModel plain({2}, Type::UINT8, {0}, {0});
  plain.Add(CAST, {0});
  CHECK(plain.Run(Tensor::Of<uint8_t>({2}, {3, 200})) == Floats({2}, {3, 200}));
  TfliteModel dead({1, 1});
  dead.Add(FULLY_CONNECTED, {0, dead.Constant<int8_t>({{2, 1}, Type::INT8, {0, 2}}, {100, 3})});
  ExpectClose(dead.Run(Floats({1, 1}, {1})), Floats({1, 2}, {0, 6}), 1e-30);
}

TEST_CASE("TFLite's ways of storing weights give the same values") {
  constexpr size_t kAfterFlatBuffer = 2048;
  const std::vector<float> values = {1, 0, 0, -2};
  TfliteModel m({2, 2});
  int weights = -1;
  SECTION("float16") {
    weights = m.Add(DEQUANTIZE, {m.Constant<uint16_t>({{2, 2}, Type::FLOAT16}, {0x3C00, 0, 0, 0xC000})});
  }
  SECTION("4 bits") { weights = m.Add(DEQUANTIZE, {m.Constant<uint8_t>({{2, 2}, Type::INT4, {0.5}}, {0x02, 0xC0})}); }
  SECTION("after the FlatBuffer") {
    weights = m.AddTensor({{2, 2}}, schema::CreateBuffer(m.builder, 0, kAfterFlatBuffer, 16));
  }
  SECTION("sparse") {
    const auto list = [&](const std::vector<int32_t>& items) {
      return schema::CreateInt32ListDirect(m.builder, &items).Union();
    };
    constexpr auto kList = schema::IndexList::Int32List;
    const std::vector levels = {
        schema::CreateSparseLevel(m.builder, false, 2),
        schema::CreateSparseLevel(m.builder, true, 0, kList, list({0, 1, 2}), kList, list({0, 1}))};
    const std::vector<int32_t> order = {0, 1};
    const auto sparsity = schema::CreateSparsityParametersDirect(m.builder, &order, nullptr, &levels);
    weights = m.Add(DENSIFY, {m.Constant<float>({.shape = {2, 2}, .sparsity = sparsity}, {1, -2})});
  }
  m.Add(MUL, {0, weights});
  Bytes file(m.File().begin(), m.File().end());
  PadTo(file, kAfterFlatBuffer);
  AppendBytes(file, AsBytes(values));
  const Graph graph = Must(ImportModel(file));
  CHECK(OpsOf(graph) == "binary");
  CHECK(Must(Evaluate(graph, std::vector{Floats({2, 2}, {1, 1, 1, 1})}))[0] == Floats({2, 2}, values));
}

TEST_CASE("TFLite weights that lie past the end of the file are reported") {
  TfliteModel m({1});
  m.Add(MUL, {0, m.AddTensor({{1}}, schema::CreateBuffer(m.builder, 0, 8, UINT64_MAX))});
  ExpectError(ImportModel(m.File()), {"tensor 't1'", "truncated"});
}

}  // namespace kiln::test
