#include "quantize/quantize.h"

#include <cmath>

#include "quantize/encoding.h"
#include "quantize/quantize_on.h"
#include "schedule/devices.h"

namespace kiln::test {
namespace {

// Quantises by min/max for the CPU, calibrating with the reference evaluator.
Status QuantizeOn(Graph& graph, const std::vector<Tensor>& tensors) {
  const Machine machine = CpuMachine();
  const ReferenceCalibration calibration(tensors);
  QuantizationFindings findings;
  const QuantizationRequest request{{}, {.ranges = RangeMethod::kMinMax, .equalize = false}, calibration.get()};
  return PassManager().Add(AssignDevices(machine)).Add(QuantizeGraph(machine, request, findings)).Run(graph);
}

Tensor Filled(float value) { return Floats({1, 1, 4, 4}, std::vector<float>(16, value)); }

Value* Scale(TestGraph& g, Value* map, float factor, const std::string& name = "scale") {
  return g.Add(Conv2D{}, {map, g.Const(Floats({1, 1, 1, 1}, {factor})), g.Const(Floats({1}, {0}))}, name);
}

Node& Named(const Graph& graph, const std::string& name) {
  return **std::ranges::find_if(graph.order(),
                                [&](const Node* node) { return node->name == name && !node->is<Convert>(); });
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
  CHECK(EncodeRange({0, 0}, DType::kUInt8) == Quantization::PerTensor(0x1p-16F, 0));
}

TEST_CASE("calibration takes the extremes of all samples, and the graph's ends stay float") {
  TestGraph g;
  g.Out(Scale(g, g.In({1, 1, 4, 4}), -2));
  Must(QuantizeOn(g.graph, {Filled(1), Filled(204), Filled(-51)}));

  CHECK(OpsOf(g.graph) == "convert conv2d convert");
  const Value* scaled = Named(g.graph, "scale").result();
  ExpectEncoding(scaled->producer().input(), 1, 51);
  ExpectEncoding(scaled, 2, 204);
  CHECK(scaled->producer().input(1)->type().dtype == DType::kInt8);
  ExpectClose(Must(Evaluate(g.graph, std::vector{Filled(7.2)}))[0], Filled(-14), 1e-6);
}

TEST_CASE("a concat's inputs take its output's range, through the moves before it") {
  TestGraph g;
  Value* x = g.In({1, 1, 4, 4});
  Value* turned = g.Add(Transpose{{0, 1, 3, 2}}, {Scale(g, x, -1, "small")});
  g.Out(Scale(g, g.Add(Concat{2}, {turned, Scale(g, x, 4, "large")}, "joined"), 1));
  g.Out(Scale(g, x, 1, "apart"));
  Must(QuantizeOn(g.graph, {Filled(51)}));

  for (const char* name : {"small", "large", "joined"}) ExpectEncoding(Named(g.graph, name).result(), 1, 51);
  ExpectEncoding(Named(g.graph, "apart").result(), 0.2, 0);
}

TEST_CASE("what follows the last quantised layer stays float") {
  TestGraph g;
  Value* x = g.In({1, 1, 4, 4});
  g.Out(g.Add(Unary{Unary::Kind::kExp}, {g.Sum(Scale(g, x, 1), Scale(g, x, 2))}, "decode"));
  Must(QuantizeOn(g.graph, {Filled(1)}));
  CHECK(Named(g.graph, "decode").input()->type().dtype == DType::kFloat32);
}

TEST_CASE("an image's range follows from mean and std, whatever the samples hold") {
  TestGraph g;
  const TensorType pixels{DType::kUInt8, {1, 1, 4, 4}, Quantization::PerTensor(1, 0)};
  Value* image = g.Add(Normalize{1, {100}, {50}}, {Must(g.graph.AddInput("image", pixels))});
  g.Out(Scale(g, image, 1));
  Must(QuantizeOn(g.graph, {Quantize(Filled(120), pixels)}));
  ExpectEncoding(Named(g.graph, "scale").input(), 1.0 / 50, 100);
}

TEST_CASE("calibration refuses no samples, and values that are not numbers") {
  TestGraph g;
  g.Out(Scale(g, g.In({1, 1, 4, 4}), 1e30F));
  ExpectError(Samples::Load({}, 1), {"at least one sample"});
  ExpectError(QuantizeOn(g.graph, {Filled(1), Filled(1e30F)}), {"'scale'", "sample 2"});
}

}  // namespace kiln::test
