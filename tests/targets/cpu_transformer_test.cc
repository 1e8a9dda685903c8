// Attention as one step, dense layers that round their input as they run, and narrow weights.
#include "generated_source.h"
#include "kiln/base/narrow_tensor.h"
#include "targets/cpu_check.h"

namespace kiln::test {
namespace {

struct AttentionForm {
  int64_t samples, heads, queries, keys, depth, width;
  Shape mask;
  bool zeroes_nan = false;
};

// As exports spell it: heads are split from the channels, and joined again.
Value* AddAttention(TestGraph& g, const AttentionForm& form, Value* query, Value* key, Value* value, Value* mask) {
  const int64_t stack = form.samples * form.heads;
  const auto split = [&](Value* tokens, int64_t length, int64_t channels, const Permutation& order) {
    Value* heads = g.Add(Transpose{order}, {g.Add(Reshape{{form.samples, length, form.heads, channels}}, {tokens})});
    return g.Add(Reshape{{stack, heads->shape()[2], heads->shape()[3]}}, {heads});
  };
  Value* x = g.Add(MatMul{}, {split(query, form.queries, form.depth, {0, 2, 1, 3}),
                              split(key, form.keys, form.depth, {0, 2, 3, 1})});
  x = g.Add(Reshape{{form.samples, form.heads, form.queries, form.keys}}, {x});
  x = g.Add(Binary{Binary::Kind::kDiv}, {x, g.Const(Floats({1, 1, 1, 1}, {1.5F}))});
  x = g.Add(Softmax{3}, {mask != nullptr ? g.Sum(x, mask) : x});
  if (form.zeroes_nan)
    x = g.Add(Select{}, {g.Add(Compare{Compare::Kind::kNotEqual}, {x, x}), g.Const(Floats({1, 1, 1, 1}, {0})), x});
  x = g.Add(MatMul{},
            {g.Add(Reshape{{stack, form.queries, form.keys}}, {x}), split(value, form.keys, form.width, {0, 2, 1, 3})});
  x = g.Add(Transpose{{0, 2, 1, 3}}, {g.Add(Reshape{{form.samples, form.heads, form.queries, form.width}}, {x})});
  return g.Add(Reshape{{form.samples * form.queries, form.heads * form.width}}, {x});
}

TestGraph AttentionOnInputs(const AttentionForm& form) {
  TestGraph g;
  Value* query = g.In({form.samples, form.queries, form.heads * form.depth});
  Value* key = g.In({form.samples, form.keys, form.heads * form.depth});
  Value* value = g.In({form.samples, form.keys, form.heads * form.width});
  g.Out(AddAttention(g, form, query, key, value, form.mask.empty() ? nullptr : g.In(form.mask)));
  return g;
}

Value* AddDense(TestGraph& g, Value* rows, int64_t outputs) {
  const int64_t depth = rows->shape()[1];
  return g.Add(Dense{}, {rows, g.RandomConst({outputs, depth}, std::sqrt(3.0F / static_cast<float>(depth))),
                         g.RandomConst({outputs})});
}

}  // namespace

TEST_CASE("attention is one step, with any mask and no transposes") {
  for (int i = 0; i < 60; ++i) {
    AttentionForm form{RandomInt(1, 3),  RandomInt(1, 4), RandomInt(1, 60), RandomInt(2, i < 3 ? 700 : 40),
                       RandomInt(2, 20), RandomInt(2, 40)};
    const auto or_one = [](int64_t size) { return RandomInt(0, 1) == 0 ? 1 : size; };
    if (i % 3 != 0) form.mask = {or_one(form.samples), or_one(form.heads), or_one(form.queries), form.keys};
    form.zeroes_nan = i % 4 == 0;
    CHECK(KernelsOf(CheckFloats(AttentionOnInputs(form))) == std::vector<std::string>{"attention"});
  }
}

TEST_CASE("a row of attention that is all masked is NaN, or zero if the model says so") {
  const bool zeroes_nan = GENERATE(false, true);
  const TestGraph g = AttentionOnInputs({1, 2, 3, 5, 4, 4, {1, 1, 3, 5}, zeroes_nan});
  std::vector<Tensor> inputs = RandomInputs(g.graph);
  std::ranges::fill(inputs[3].mutable_values<float>().subspan(3, 7), -INFINITY);
  const std::vector<float> result = ToVector(RunFile(Must(Compile(g.graph.Clone())).bytes, inputs)[0]);
  const std::vector<float> expected = ToVector(Must(Evaluate(g.graph, inputs))[0]);
  for (size_t i = 0; i < result.size(); ++i) {
    if (i / 8 == 1) {
      CHECK((zeroes_nan ? result[i] == 0 : std::isnan(result[i])));
    } else {
      CHECK(result[i] == Approx(expected[i]).margin(1e-6));
    }
  }
}

TEST_CASE("attention weights that are also an output are still given") {
  TestGraph g = AttentionOnInputs({1, 2, 3, 5, 4, 4, {}});
  g.Out((*std::ranges::find_if(g.graph.order(), &Node::is<Softmax>))->result());
  CheckFloats(g);
}

TEST_CASE("a layer norm is one step with its scale and shift, however large its mean") {
  const int64_t length = GENERATE(2, 7, 64, 100, 1000);
  TestGraph g;
  Value* x =
      g.Add(Binary{Binary::Kind::kMul}, {g.Add(LayerNorm{2}, {g.In({2, 9, length})}), g.RandomConst({1, 1, length})});
  g.Out(g.Sum(x, g.RandomConst({1, 1, length})));
  std::vector<Tensor> inputs = RandomInputs(g.graph);
  for (float& value : inputs[0].mutable_values<float>().first(length)) value += 1e4F;
  CHECK(KernelsOf(CheckFloatsOn(g.graph, inputs)) == std::vector<std::string>{"row_norm"});
}

TEST_CASE("a hybrid layer rounds its input only if it is large") {
  const int64_t outputs = GENERATE(40, 300);
  const bool may_round = GENERATE(false, true);
  const TensorType bytes{DType::kInt8, {outputs, 256}, Quantization::PerTensor(0.001F, 0)};
  TestGraph g;
  g.Out(g.Add(Dense{.may_round = may_round}, {g.In({3, 256}), g.Const(Random(bytes, 127)), g.RandomConst({outputs})}));
  if (!may_round || outputs == 40) {
    CHECK(KernelsOf(CheckFloats(g)) == std::vector<std::string>{"narrow_conv"});
    return;
  }
  const Artifact artifact = Must(Compile(g.graph.Clone()));
  CHECK(KernelsOf(artifact) == std::vector<std::string>{"dynamic_dense"});
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  ExpectClose(RunFile(artifact.bytes, inputs), Must(Evaluate(g.graph, inputs)), 0.01);
}

TEST_CASE("generated source keeps weights narrow, unless RAM is scarce", "[source]") {
  const auto narrow = [](const Shape& shape, int64_t block) {
    const Shape blocks = {shape[0], CeilDiv(shape[1], block)};
    return Must(Widen({NarrowTensor::Format::kUInt4,
                       Random({DType::kUInt8, shape}, 128),
                       {1, block},
                       Random({.shape = blocks}, 0.01),
                       Tensor({DType::kUInt8, blocks})}));
  };
  TestGraph g;
  Value* rows = g.Add(Gather{0}, {g.Const(narrow({90, 100}, 32)), Must(g.graph.AddInput("i", {DType::kInt32, {3}}))});
  g.Out(g.Add(Dense{}, {rows, g.Const(narrow({85, 100}, 25)), g.RandomConst({85})}));
  const std::vector inputs = {Tensor::Of<int32_t>({3}, {89, 0, -2})};
  CHECK(KernelsOf(CheckFloatsOn(g.graph, inputs)) == std::vector<std::string>{"narrow_gather", "narrow_conv"});
  for (const char* flag : {"-DKILN_PORTABLE", KILN_NATIVE_FLAG})
    ExpectClose(GeneratedSource(g.graph, {}, {}, flag).Run(inputs), Must(Evaluate(g.graph, inputs)), 1e-5);
  CHECK(KernelsOf(Must(Compile(g.graph.Clone(), Options({{"cpu", "cortex-m4"}})))) ==
        std::vector<std::string>{"gather", "conv"});
}

TEST_CASE("a dense layer of bytes rounds its input as it runs") {
  for (int i = 0; i < 60; ++i) {
    const int64_t rows = RandomInt(1, i < 5 ? 300 : 20), depth = RandomInt(1, 90), outputs = RandomInt(1, 70);
    const bool is_signed = i % 2 == 0;
    Quantization filters{.axis = 0};
    for (int64_t o = 0; o < outputs; ++o) {
      filters.scales.push_back(static_cast<float>(RandomInt(2, i % 3 == 0 ? 2 : 9)) / (i % 3 == 0 ? 1000.0F : 400.0F));
      filters.zero_points.push_back(static_cast<int32_t>(RandomInt(-5, 5) + (is_signed ? 0 : 128)));
    }
    TestGraph g;
    const Tensor weights = Quantize(Random({.shape = {outputs, depth}}, 0.25),
                                    {is_signed ? DType::kInt8 : DType::kUInt8, {outputs, depth}, filters});
    Value* rounded = g.Add(DynamicQuantize{i % 4 < 2}, {g.In({1, rows, depth})});
    Value* y = g.Add(Dense{}, {g.Add(Reshape{{rows, depth}}, {rounded}), g.Const(weights), g.RandomConst({outputs})});
    y = g.Add(Reshape{{1, rows, outputs}}, {y});
    g.Out(g.Sum(outputs > 4 ? g.Add(Unary{Unary::Kind::kGelu}, {y}) : y, g.In({1, rows, outputs})));
    CHECK(KernelsOf(CheckFloats(g)) == std::vector<std::string>{"dynamic_dense"});
  }
}

TEST_CASE("dynamic quantisation gives the levels of ONNX's example") {
  TestGraph g;
  g.Out(g.Add(DynamicQuantize{}, {g.In({6})}));
  const std::vector inputs = {Floats({6}, {0, 2, -3, -2.5F, 1.34F, 0.5F})};
  std::vector<float> expected = {153, 255, 0, 26, 221, 179};
  for (float& level : expected) level = (level - 153) * (5.0F / 255);
  ExpectClose(RunFile(CheckFloatsOn(g.graph, inputs).bytes, inputs)[0], Tensor::Of({6}, expected), 1e-6);
}

TEST_CASE("a calibrated transformer keeps its small tokens beside a huge one") {
  constexpr int64_t kTokens = 12, kChannels = 32;
  TestGraph g;
  Value* x = g.In({kTokens, kChannels});
  Value* normal = g.Add(LayerNorm{1}, {x});
  Value* mixed = AddAttention(g, {1, 2, kTokens, kTokens, 16, 16}, AddDense(g, normal, kChannels),
                              AddDense(g, normal, kChannels), AddDense(g, normal, kChannels), nullptr);
  g.Out(g.Add(LayerNorm{1}, {AddDense(g, g.Sum(x, mixed), kChannels)}));
  std::vector<std::vector<Tensor>> samples(41);
  for (std::vector<Tensor>& sample : samples) {
    sample = RandomInputs(g.graph);
    for (float& value : sample[0].mutable_values<float>().first(kChannels)) value *= 300;
  }
  const std::vector<Tensor> other = samples.back();
  samples.pop_back();
  const Artifact artifact = Must(Compile(g.graph.Clone(), {}, CalibrateOn(samples)));
  CHECK(std::ranges::count(KernelsOf(artifact), "dynamic_dense") == 4);
  CHECK(artifact.info.bits == 8);
  ExpectClose(RunFile(artifact.bytes, other), Must(Evaluate(g.graph, other)), 0.03);
}

}  // namespace kiln::test
