// What operators mean, on values that follow from their definitions. scripts/tflite_check compares each with LiteRT.
#include <cmath>
#include <numbers>

#include "import/tflite/tflite_model.h"

namespace kiln::test {
namespace {

using schema::Activation;
using enum schema::BuiltinOperator;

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
          schema::CreateSoftmaxOptions(m.builder, std::numbers::ln2_v<float>));
    ExpectClose(run(), Floats({2, 2}, {1.0 / 3, 2.0 / 3, 1.0 / 33, 32.0 / 33}), 1e-6);
  }
  SECTION("movement") {
    const int turned = m.Add(TRANSPOSE, {m.Add(SQUEEZE, {0}), m.Ints({2}, {1, 0})});
    const int padded = m.Add(PAD, {m.Add(MEAN, {0, m.Ints({2}, {-1, 1})}), m.Ints({2, 2}, {1, 0, 0, 0})});
    m.Add(CONCATENATION, {turned, padded}, schema::CreateConcatenationOptions(m.builder, -1));
    CHECK(run() == Floats({2, 4}, {1, 3, 0, 0, 2, 8, 2, 5}));
  }
}

TEST_CASE("TFLite broadcasting keeps a constant on the side that it is on") {
  const auto run = [](schema::BuiltinOperator op, bool constant_first) {
    TfliteModel m({1, 4});
    const int two = m.Constant(Floats({1}, {2}));
    m.Add(op, constant_first ? std::vector{two, 0} : std::vector{0, two});
    return ToVector(m.Run(Floats({1, 4}, {1, 2, 4, 8})));
  };
  CHECK(run(SUB, false) == std::vector<float>{-1, 0, 2, 6});
  CHECK(run(SUB, true) == std::vector<float>{1, 0, -2, -6});
  CHECK(run(DIV, false) == std::vector<float>{0.5, 1, 2, 4});
  CHECK(run(DIV, true) == std::vector<float>{2, 1, 0.5, 0.25});
  CHECK(run(MUL, true) == std::vector<float>{2, 4, 8, 16});
}

TEST_CASE("a TFLite model may take a grey image with no channel axis") {
  TfliteModel m({1, 28, 28});
  m.Add(SOFTMAX, {0}, schema::CreateSoftmaxOptions(m.builder, 1));
  ExpectClose(m.Run(Floats({1, 28, 28}, {})), Floats({1, 28, 28}, std::vector<float>(784, 1.0F / 28)), 1e-6);
}

TEST_CASE("a TFLite scale after a depthwise convolution scales its bias") {
  TfliteModel m({1, 1, 1, 2});
  const int conv =
      m.Add(DEPTHWISE_CONV_2D, {0, m.Constant(Floats({1, 1, 1, 2}, {3, 5})), m.Constant(Floats({2}, {1, 1}))},
            schema::CreateDepthwiseConv2DOptions(m.builder, schema::Padding::VALID, 1, 1));
  m.Add(MUL, {conv, m.Constant(Floats({2}, {2, 2}))});
  CHECK(m.RunCompiled(Floats({1, 1, 1, 2}, {1, 2})) == Floats({1, 1, 1, 2}, {8, 22}));
}

TEST_CASE("a TFLite mean counts the zeros of a PAD, but not its own padding") {
  TfliteModel m({1, 1, 2, 1});
  const int padded = m.Add(PAD, {0, m.Ints({4, 2}, {0, 0, 0, 0, 1, 0, 0, 0})});
  m.Add(AVERAGE_POOL_2D, {padded}, schema::CreatePool2DOptions(m.builder, schema::Padding::SAME, 1, 1, 2, 1));
  CHECK(m.RunCompiled(Floats({1, 1, 2, 1}, {4, 8})) == Floats({1, 1, 3, 1}, {2, 6, 8}));
}

// On a ramp, interpolating gives back the position that was sampled.
TEST_CASE("TFLite resizes 86 pixels to 256 in each coordinate mode") {
  const auto [corners, half] = GENERATE(table<bool, bool>({{false, false}, {true, false}, {false, true}}));
  std::vector<float> ramp, linear, nearest;
  for (int i = 0; i < 256; ++i) {
    const double at = corners ? i / 3.0 : (i + (half ? 0.5 : 0)) * 86 / 256;
    ramp.push_back(static_cast<float>(i));
    linear.push_back(static_cast<float>(std::clamp(at - (half ? 0.5 : 0), 0.0, 85.0)));
    nearest.push_back(static_cast<float>(corners ? std::round(at) : std::floor(at)));
  }
  TfliteModel a({1, 1, 86, 1}), b({1, 1, 86, 1});
  a.Add(RESIZE_BILINEAR, {0, a.Ints({2}, {1, 256})}, schema::CreateResizeBilinearOptions(a.builder, corners, half));
  b.Add(RESIZE_NEAREST_NEIGHBOR, {0, b.Ints({2}, {1, 256})},
        schema::CreateResizeNearestOptions(b.builder, corners, half));
  ExpectClose(a.Run(Floats({1, 1, 86, 1}, ramp)), Floats({1, 1, 256, 1}, linear), 1e-6);
  CHECK(b.Run(Floats({1, 1, 86, 1}, ramp)) == Floats({1, 1, 256, 1}, nearest));
}

TEST_CASE("a damaged TFLite file gives an error or a valid graph, never a crash") {
  TfliteModel m({1, 1, 4, 1});
  AddStridedConv(m);
  ExpectError(ImportModel(m.File().first(m.File().size() / 2)), {"truncated"});
  ExpectSurvivesDamage(m.File());
}

TEST_CASE("every TFLite operator gives an error or a valid graph, whatever its inputs are") {
  const std::vector<SourceOperator> operators = TfliteOperators();
  int tried = 0;
  for (const schema::BuiltinOperator op : schema::EnumValuesBuiltinOperator()) {
    if (std::ranges::count(operators, EnumNameBuiltinOperator(op), &SourceOperator::name) == 0) continue;
    ++tried;
    for (int round = 0; round < 60; ++round) {
      TfliteModel m({1, 2, 2, 2});
      const std::vector pool = {-1,
                                0,
                                0,
                                m.Constant(Floats({}, {1})),
                                m.Constant(Floats({0, 2}, {})),
                                m.Constant(Floats({2, 2}, {})),
                                m.Ints({}, {-1}),
                                m.Ints({0}, {}),
                                m.Ints({1}, {0}),
                                m.Ints({2}, {2, 2}),
                                m.Ints({2, 2}, {0, 0, 0, -1}),
                                m.Ints({4}, {INT32_MAX, INT32_MIN, INT32_MAX, 0})};
      std::vector<int32_t> inputs(round % 6);
      for (int32_t& input : inputs) input = pool[RandomInt(0, std::ssize(pool) - 1)];
      m.Add(op, inputs);
      const StatusOr<Graph> graph = ImportModel(m.File());
      INFO(EnumNameBuiltinOperator(op) << ": " << Message(graph.status()));
      REQUIRE((graph.ok() ? Verify(*graph).ok() : !absl::IsInternal(graph.status())));
    }
  }
  CHECK(tried >= 90);
}

}  // namespace kiln::test
