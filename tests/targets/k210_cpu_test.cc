// What the K210's CPU runs, in the simulator, against the reference evaluator.
#include <cmath>

#include "kiln/ir/evaluate.h"
#include "kiln/ir/print.h"
#include "runtime/k210/kmodel.h"
#include "support.h"

namespace kiln::test {
namespace {

using enum Binary::Kind;

CompileOptions Writing(std::string format, const std::string& firmware = "sdk") {
  return {.target = "k210", .format = std::move(format), .target_options = {{"firmware", firmware}}};
}

// The vendor's names of what the file holds.
std::string OperationsOf(const Bytes& file) {
  std::string names;
  const k210::Kmodel model = Must(k210::DecodeKmodel(file));
  for (const k210::Operation& operation : model.operations) names += (names.empty() ? "" : " ") + operation.name;
  return names;
}

// Float outputs must be within rounding, and quantised ones within `steps`.
std::string Check(const TestGraph& g, const CompileOptions& options, double steps = 0) {
  INFO(options.format << "\n" << ToText(g.graph));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Bytes file = Must(Compile(g.graph.Clone(), options)).bytes;
  const std::vector<Tensor> simulated = RunFile(file, inputs);
  const std::vector<Tensor> expected = Must(Evaluate(g.graph, inputs));
  REQUIRE(simulated.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("output " << i);
    const Tensor real = Dequantize(expected[i]);
    const auto [least, most] = std::ranges::minmax(real.values<float>());
    const float step = expected[i].type().quantization.value_or(Quantization::PerTensor(0, 0)).scale();
    ExpectClose(simulated[i], real, 1e-5 + (steps > 0 ? steps * step / std::max(-least, most) : 0));
  }
  return OperationsOf(file);
}

// Of rank 3 or 5, so that the KPU has no part in what reads it.
Value* ByteInput(TestGraph& g, Shape shape, float scale = 0.05F, int32_t zero_point = 120) {
  return Must(g.graph.AddInput(Formatted("q%d", g.graph.inputs().size()),
                               {DType::kUInt8, std::move(shape), Quantization::PerTensor(scale, zero_point)}));
}

Resample Linear(int64_t axis, int64_t from, int64_t to, const std::function<double(double)>& position_of) {
  Resample resample{axis, 2};
  for (int64_t i = 0; i < to; ++i) {
    const double position = position_of(static_cast<double>(i));
    const auto before = static_cast<int64_t>(std::floor(position));
    for (const int64_t index : {before, before + 1}) {
      resample.indices.push_back(std::clamp<int64_t>(index, 0, from - 1));
      resample.weights.push_back(static_cast<float>(1 - std::abs(position - static_cast<double>(index))));
    }
  }
  return resample;
}

Take Repeating(int64_t axis, int64_t size, int64_t times) {
  Take take{axis};
  for (int64_t i = 0; i < size * times; ++i) take.indices.push_back(i / times);
  return take;
}

// Ops that move the elements of a tensor of shape 2x3x4x5x6.
std::vector<Op> Moves() {
  return {Transpose{{4, 3, 2, 1, 0}},
          Transpose{{1, 3, 0, 4, 2}},
          Transpose{{0, 3, 4, 1, 2}},
          Slice{{1, 0, 0, 0, 0}, {1, 1, 1, 1, 1}, {1, 3, 4, 5, 6}},
          Slice{{0, 0, 3, 0, 1}, {1, 1, -2, 1, 3}, {2, 3, 2, 5, 2}},
          Slice{{1, 2, 0, 1, 0}, {-1, -1, 1, 2, 1}, {2, 2, 4, 2, 5}},
          Pad{{0, 0, 0, 1, 0}, {0, 2, 0, 0, 3}, 0},
          Take{1, {2, 0, 1, 1}},
          Take{4, {5, 0, 2, 4, 4, 1, 3, 2, 1, 0, 5, 3}},
          Repeating(3, 5, 3)};
}

}  // namespace

TEST_CASE("the K210's CPU has every function of one float, with or without stack programs") {
  using enum Unary::Kind;
  TestGraph g;
  Value* x = g.In({3, 100});
  const auto mapped = [&](float scale, float shift) {
    return g.Sum(g.Add(Binary{kMul}, {x, g.Const(Floats({1, 1}, {scale}))}), g.Const(Floats({1, 1}, {shift})));
  };
  for (int number = 0; number <= static_cast<int>(kTanh); ++number) {
    const auto kind = static_cast<Unary::Kind>(number);
    const bool needs_unit = kind == kAsin || kind == kAcos || kind == kAtanh || kind == kTan;
    const bool needs_positive = kind == kLog || kind == kLog1p || kind == kSqrt || kind == kAcosh;
    g.Out(g.Add(Unary{kind}, {needs_unit ? mapped(0.99F, 0) : needs_positive ? mapped(4, 5.1F) : mapped(6, 0)}));
  }
  for (const Unary::Kind kind : {kSigmoid, kTanh, kSilu, kSoftplus, kGelu}) g.Out(g.Add(Unary{kind}, {mapped(500, 0)}));
  g.Out(g.Add(Unary{kRound},
              {g.Add(Binary{kDiv}, {g.Add(Unary{kFloor}, {mapped(9, 0)}), g.Const(Floats({1, 1}, {2}))})}));
  for (const float exponent : {0.0F, 2.0F, 3.0F, 7.0F})
    g.Out(g.Add(Binary{kPow}, {x, g.Const(Floats({1, 1}, {exponent}))}));
  for (const float exponent : {-2.0F, -0.5F, 1.7F}) {
    g.Out(g.Add(Binary{kPow}, {mapped(1, 2), g.Const(Floats({1, 1}, {exponent}))}));
  }
  CHECK_THAT(Check(g, Writing("kmodel-v4")), Catch::Contains("nnil_unary_method"));
  CHECK_THAT(Check(g, Writing("kmodel-v4", "early-v4")), !Catch::Contains("nnil_unary_method"));
}

TEST_CASE("the K210's CPU does arithmetic, products and reductions in float") {
  TestGraph g;
  Value* x = g.In({1, 3, 6, 5});
  for (const Binary::Kind kind : {kAdd, kSub, kMul, kDiv, kMin, kMax}) {
    g.Out(g.Add(Binary{kind, {-9, 0.8}}, {g.RandomConst({1, 3, 1, 5}), x}));
  }
  for (Value* slope :
       {g.RandomConst({1, 1, 1, 1}), g.RandomConst({1, 3, 1, 1}), g.Const(Floats({1, 3, 1, 1}, {3, -1, 0})), x}) {
    g.Out(g.Add(Binary{kPRelu, {-0.7, 0.9}}, {x, slope}));
  }
  const Window window{{2, 2, 1, 0, 1}, {3, 1, 2, 2, 1}};
  for (const Op& op :
       std::vector<Op>{Clamp{{-0.5, 0.25}}, Pool2D{Pool2D::Kind::kMax, window}, Pool2D{Pool2D::Kind::kMean, window},
                       Reduce{Reduce::Kind::kMax, {1}}, Reduce{Reduce::Kind::kMin, {2}},
                       Reduce{Reduce::Kind::kMean, {2, 3}}, Reduce{Reduce::Kind::kSum, {1, 3}}, Softmax{1}, Softmax{2},
                       Softmax{3}, LayerNorm{2, 1e-3F}, Normalize{1, {1, 2, 3}, {4, 5, 6}}, Expand{{2, 3, 6, 5}}}) {
    g.Out(g.Add(op, {x}));
  }
  Value* rows = g.Add(Reshape{{9, 10}}, {x});
  g.Out(g.Add(Concat{1}, {rows, g.RandomConst({9, 2}), rows}));
  g.Out(g.Add(Dense{Range::Relu()}, {rows, g.RandomConst({4, 10}), g.RandomConst({4})}));
  g.Out(g.Add(Softmax{1}, {g.Add(Dense{}, {rows, g.RandomConst({4, 10}), g.RandomConst({4})})}));
  g.Out(g.Add(MatMul{}, {g.Add(Reshape{{3, 6, 5}}, {x}), g.Add(Reshape{{3, 5, 6}}, {x})}));
  g.Out(g.Add(MatMul{}, {g.Add(Reshape{{1, 18, 5}}, {x}), g.Add(Reshape{{3, 5, 6}}, {x})}));
  g.Out(g.Conv(x, 6, {window, 3}));
  g.Out(g.Conv(x, 2, Same(3)));
  Value* six_axes = g.Add(Reshape{{3, 2, 3, 1, 5, 1}}, {x});
  g.Out(g.Add(Binary{kMul}, {six_axes, g.RandomConst({3, 2, 1, 1, 5, 2})}));
  g.Out(g.Add(Reduce{Reduce::Kind::kMean, {1, 2}}, {six_axes}));
  Check(g, Writing("kmodel-v4"));
}

TEST_CASE("both kmodel versions move floats and bytes of any rank") {
  const std::string format = GENERATE("kmodel-v3", "kmodel-v4");
  const bool bytes = GENERATE(false, true);
  for (const Op& move : Moves()) {
    TestGraph g;
    Value* x = bytes ? ByteInput(g, {2, 3, 4, 5, 6}) : g.In({2, 3, 4, 5, 6});
    Value* moved = g.Add(move, {x});
    g.Out(bytes ? g.Rounded(g.Add(Unary{Unary::Kind::kNeg}, {moved}), 0.05F, 135, DType::kUInt8) : moved);
    g.Out(g.Add(Concat{2}, {x, x}));
    Check(g, Writing(format));
  }
}

TEST_CASE("a resize of both axes is one step, if the firmware samples as it does") {
  TestGraph g;
  Value* x = g.In({1, 2, 5, 7});
  const auto both = [&](int64_t height, int64_t width, double (*position)(double, double, double)) {
    const auto along = [&](int64_t axis, int64_t from, int64_t to) {
      return Linear(axis, from, to,
                    [=](double i) { return position(i, static_cast<double>(from), static_cast<double>(to)); });
    };
    g.Out(g.Add(along(2, 5, height), {g.Add(along(3, 7, width), {x})}));
    return Check(g, Writing("kmodel-v4"));
  };
  const auto centred = [](double i, double from, double to) { return (i + 0.5) * from / to - 0.5; };
  SECTION("nearest") {
    g.Out(g.Add(Repeating(3, 7, 3), {g.Add(Repeating(2, 5, 2), {x})}));
    CHECK(Check(g, Writing("kmodel-v4")) == "resize_image");
    CHECK_THAT(Check(g, Writing("kmodel-v3")), Catch::EndsWith("CONNECTED RESIZE_NEAREST_NEIGHBOR"));
  }
  SECTION("from the corner") {
    CHECK(both(12, 9, [](double i, double from, double to) { return i * from / to; }) == "resize_image");
  }
  SECTION("corner to corner") {
    CHECK(both(12, 9, [](double i, double from, double to) { return i * (from - 1) / (to - 1); }) == "resize_image");
  }
  SECTION("centred, to twice the size") { CHECK(both(10, 14, centred) == "resize_image reduce_window2d"); }
  SECTION("centred, to any size") { CHECK_THAT(both(13, 4, centred), Catch::Contains("binary")); }
}

TEST_CASE("a chain of functions from bytes to bytes is one exact table") {
  TestGraph g;
  Value* leaky = g.Add(Binary{kPRelu}, {ByteInput(g, {4, 8, 16}), g.Const(Floats({1, 1, 1}, {0.1F}))});
  g.Out(g.Rounded(g.Add(Unary{Unary::Kind::kExp}, {g.Add(Unary{Unary::Kind::kSin}, {leaky})}), 0.011F, -128));
  CHECK(Check(g, Writing("kmodel-v4")) == "table_lookup1d dequantize");
  CHECK(Check(g, Writing("kmodel-v3")) == "K210_CONV REQUANTIZE DEQUANTIZE");
  CHECK_THAT(Check(g, Writing("kmodel-v4", "early-v4"), 1), !Catch::Contains("table"));
}

TEST_CASE("arithmetic on bytes is rounded to the nearest step, also below zero") {
  const auto [format, kind, expected] = GENERATE(table<std::string, Binary::Kind, std::string>({
      {"kmodel-v3", kAdd, "QUANTIZED_ADD"},
      {"kmodel-v3", kSub, "QUANTIZED_ADD"},
      {"kmodel-v4", kAdd, "quantized_binary"},
      {"kmodel-v4", kSub, "quantized_binary"},
      {"kmodel-v4", kMul, "quantized_binary"},
      {"kmodel-v4", kMax, "quantized_binary"},
  }));
  TestGraph g;
  Value* a = ByteInput(g, {3, 15, 21}, 0.031F, 200);
  Value* b = ByteInput(g, {3, kind == kMul ? 1 : 15, 21}, 0.0173F, 77);
  g.Out(g.Rounded(g.Add(Binary{kind}, {a, b}), 0.0731F, 160, DType::kUInt8));
  const Bytes file = Must(Compile(g.graph.Clone(), Writing(format))).bytes;
  CHECK_THAT(OperationsOf(file), Catch::Contains(expected));

  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const std::vector<float> simulated = ToVector(RunFile(file, inputs)[0]);
  const std::vector<float> reference = ToVector(Dequantize(Must(Evaluate(g.graph, inputs))[0]));
  double steps_off = 0;
  for (size_t i = 0; i < reference.size(); ++i) steps_off += std::round(std::abs(simulated[i] - reference[i]) / 0.0731);
  CHECK(steps_off < 0.01 * static_cast<double>(reference.size()));
}

TEST_CASE("a max pool of bytes needs little memory in v4, and none in v3") {
  TestGraph g;
  g.Out(
      g.Rounded(g.Add(Pool2D{Pool2D::Kind::kMax, {{5, 3, 1, 2, 1}, {2, 5, 1, 0, 1}}}, {ByteInput(g, {2, 33, 40, 30})}),
                0.05F, 120, DType::kUInt8));
  CHECK_THAT(Check(g, Writing("kmodel-v3")), Catch::Contains("QUANTIZED_MAX_POOL2D"));
  Check(g, Writing("kmodel-v4"));
  CHECK(Must(Compile(g.graph.Clone(), Writing("kmodel-v4"))).info.memory[0].bytes < 2 * (2 * 33 * 40 * 30));
}

TEST_CASE("a range for each channel costs one dequantise for each element") {
  const auto [format, rows] =
      GENERATE(table<std::string, int64_t>({{"kmodel-v3", 2}, {"kmodel-v4", 2}, {"kmodel-v4", 2000}}));
  TestGraph g;
  Value* x = ByteInput(g, {rows, 4, 6});
  const TensorType channels{DType::kUInt8, x->shape(), Quantization{{0.1F, 0.1F, 2, 0.03F}, {7, 7, 255, 0}, 1}};
  g.Out(g.Add(Convert{}, {g.Add(Reinterpret{channels}, {x})}));
  Check(g, Writing(format));
  const NetInfo info = Must(Compile(g.graph.Clone(), Writing(format))).info;
  if (rows == 2) CHECK(info.steps.back().estimated_us.value_or(0) == Approx(48 * 0.045));
}

TEST_CASE("v3 has dense layers, means, sums, sigmoids and softmaxes of floats") {
  TestGraph g;
  Value* x = g.In({1, 4, 6, 5});
  Value* flat = g.Add(Reshape{{2, 60}}, {x});
  for (const Range clamp : {Range{}, Range::Relu(), Range{0, 6}}) {
    g.Out(g.Add(Dense{clamp}, {flat, g.RandomConst({7, 60}, 3), g.RandomConst({7})}));
  }
  for (const Op& op :
       std::vector<Op>{Unary{Unary::Kind::kSigmoid}, Softmax{1}, Softmax{3}, Reduce{Reduce::Kind::kMean, {2, 3}},
                       Reduce{Reduce::Kind::kMean, {2}}, Pool2D{Pool2D::Kind::kMean, Same(3, 2).window}}) {
    g.Out(g.Add(op, {x}));
  }
  g.Out(g.Sum(x, g.RandomConst(x->shape())));
  Check(g, Writing("kmodel-v3"));
}

TEST_CASE("v3 keeps in bytes what it cannot do to floats") {
  TestGraph g;
  Value* a = ByteInput(g, {2, 4, 6, 8}, 0.02F, 100);
  Value* b = g.Add(Slice::Reversing(a->shape(), 3), {a});
  const Window pairs = Window::Square({2, 2});
  g.Out(g.Add(Pool2D{Pool2D::Kind::kMax, pairs}, {g.Relu(g.Sum(a, b))}));
  g.Out(g.Add(Binary{kMul}, {g.Const(Floats({1, 1, 1, 1}, {-3})), g.Add(Unary{Unary::Kind::kSilu}, {a})}));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  // At most two roundings, each to half of 1/254 of the whole range.
  ExpectClose(RunFile(Must(Compile(g.graph.Clone(), Writing("kmodel-v3"))).bytes, inputs),
              Must(Evaluate(g.graph, inputs)), 0.005);
}

TEST_CASE("v3's softmax is kept from logits that are all very low") {
  TestGraph g;
  SECTION("from bytes") {
    g.Out(g.Add(Softmax{2}, {g.Add(Reinterpret{{DType::kUInt8, {1, 40, 2}, Quantization::PerTensor(1, 255)}},
                                   {ByteInput(g, {1, 40, 2})})}));
  }
  SECTION("from a dense layer") {
    g.Out(g.Add(Softmax{1},
                {g.Add(Dense{}, {g.In({1, 8}), g.RandomConst({3, 8}), g.Const(Floats({3}, {-120, -121, -120}))})}));
  }
  SECTION("with a masked class") {
    g.Out(g.Add(Softmax{1},
                {g.Add(Dense{}, {g.In({1, 8}), g.RandomConst({3, 8}), g.Const(Floats({3}, {-1e9, 0, 0.5}))})}));
  }
  CHECK_THAT(Check(g, Writing("kmodel-v3")), Catch::Contains("SOFTMAX"));
}

TEST_CASE("an int8 input becomes uint8, 128 higher") {
  const bool has_scale = GENERATE(false, true);
  TestGraph g;
  const TensorType type{
      DType::kInt8, {2, 3, 4}, has_scale ? std::optional(Quantization::PerTensor(0.5F, -3)) : std::nullopt};
  g.Out(g.Add(Convert{}, {g.Add(Slice::Reversing(type.shape, 2), {Must(g.graph.AddInput("x", type))})}));
  const Artifact artifact = Must(Compile(g.graph.Clone(), Writing("kmodel")));
  const TensorType& stated = artifact.info.inputs[0].type;
  REQUIRE(stated ==
          TensorType{DType::kUInt8, type.shape, Quantization::PerTensor(has_scale ? 0.5F : 1, has_scale ? 125 : 128)});

  const Tensor bytes = Random(stated);
  Tensor original(type);
  std::ranges::transform(bytes.bytes(), original.mutable_bytes().begin(), [](uint8_t q) { return q - 128; });
  ExpectClose(RunFile(artifact.bytes, std::vector{bytes}), Must(Evaluate(g.graph, std::vector{original})), 1e-6);
}

}  // namespace kiln::test
