#include "quantize/quantize.h"

#include <cmath>

#include "kiln/ir/evaluate.h"
#include "quantize/encoding.h"
#include "schedule/devices.h"
#include "support.h"

namespace kiln::test {
namespace {

// Quantises for the K210, calibrating with the reference evaluator.
Status QuantizeOn(Graph& graph, const std::vector<Tensor>& samples) {
  const Machine machine = Must(Machine::For(*Must(FindTarget("k210"))));
  const Calibration calibration{samples.size(), [&](size_t index) { return std::vector{samples[index]}; },
                                [](Graph probed) -> GraphRunner {
                                  return [shared = std::make_shared<Graph>(std::move(probed))](Tensors inputs) {
                                    return Evaluate(*shared, inputs);
                                  };
                                }};
  return PassManager()
      .Add(AssignDevices(machine, [](const Node&) { return true; }))
      .Add(QuantizeGraph(machine, {}, calibration))
      .Run(graph);
}

Tensor Filled(float value) { return Floats({1, 1, 4, 4}, std::vector<float>(16, value)); }

Value* Scale(TestGraph& g, Value* map, float factor) {
  return g.Add(Conv2D{}, {map, g.Const(Floats({1, 1, 1, 1}, {factor})), g.Const(Floats({1}, {0}))}, "scale");
}

void ExpectEncoding(const Value* value, double scale, int32_t zero_point) {
  REQUIRE(value->type().quantization);
  CHECK(value->type().quantization->scale() == Approx(scale));
  CHECK(value->type().quantization->zero_point() == zero_point);
}

}  // namespace

TEST_CASE("a range is widened to hold zero, and never gives a zero scale") {
  CHECK(EncodeRange({-51, 204}, DType::kUInt8) == Quantization::PerTensor(1, 51));
  CHECK(EncodeRange({-51, 204}, DType::kInt8) == Quantization::PerTensor(1, -77));
  CHECK(EncodeRange({100, 510}, DType::kUInt8) == Quantization::PerTensor(2, 0));
  CHECK(EncodeRange({-510, -100}, DType::kUInt8) == Quantization::PerTensor(2, 255));
  CHECK(EncodeRange({0, 0}, DType::kUInt8) == Quantization::PerTensor(1, 0));
}

TEST_CASE("weights get a symmetric scale for each filter") {
  const Tensor weights = Must(QuantizeWeights(Floats({3, 2}, {254, -100, 0.25, -127, 0, 0})));
  CHECK(weights.type().quantization == Quantization{{2, 1, 1}, {0, 0, 0}});
  CHECK(ToVector(weights) == std::vector<float>{254, -100, 0, -127, 0, 0});
  ExpectError(QuantizeWeights(Floats({1, 1}, {NAN})), {"NaN"});
}

TEST_CASE("calibration takes the extremes of all samples, and the graph's ends stay float") {
  TestGraph g;
  Value* scaled = Scale(g, g.In({1, 1, 4, 4}), -2);
  g.Out(scaled);
  Must(QuantizeOn(g.graph, {Filled(1), Filled(204), Filled(-51)}));

  CHECK(OpsOf(g.graph) == "convert conv2d convert");
  ExpectEncoding(scaled->producer().input(), 1, 51);
  ExpectEncoding(scaled, 2, 204);
  CHECK(scaled->producer().input(1)->type().dtype == DType::kInt8);
  ExpectClose(Must(Evaluate(g.graph, std::vector{Filled(7.2)}))[0], Filled(-14), 1e-6);
}

TEST_CASE("a concat's inputs take its output's range, through the moves before it") {
  TestGraph g;
  Value* x = g.In({1, 1, 4, 4});
  Value* small = Scale(g, x, -1);
  Value* large = Scale(g, x, 4);
  Value* apart = Scale(g, x, 1);
  Value* joined = g.Add(Concat{1}, {g.Add(Transpose{{0, 1, 3, 2}}, {small}), large});
  g.Out(joined);
  g.Out(apart);
  Must(QuantizeOn(g.graph, {Filled(51)}));

  for (const Value* value : {small, large, joined}) ExpectEncoding(value, 1, 51);
  ExpectEncoding(apart, 0.2, 0);
}

TEST_CASE("an image's range follows from mean and std, whatever the samples hold") {
  TestGraph g;
  const TensorType pixels{DType::kUInt8, {1, 1, 4, 4}, Quantization::PerTensor(1, 0)};
  Value* image = g.Add(Normalize{1, {100}, {50}}, {Must(g.graph.AddInput("image", pixels))});
  g.Out(Scale(g, image, 1));
  Must(QuantizeOn(g.graph, {Quantize(Filled(120), pixels)}));
  ExpectEncoding(image, 1.0 / 50, 100);
}

TEST_CASE("calibration refuses no samples, and values that are not numbers") {
  TestGraph g;
  g.Out(Scale(g, g.In({1, 1, 4, 4}), 1e30F));
  ExpectError(QuantizeOn(g.graph, {}), {"at least one sample"});
  ExpectError(QuantizeOn(g.graph, {Filled(1), Filled(1e30F)}), {"'scale'", "sample 2"});
}

}  // namespace kiln::test
