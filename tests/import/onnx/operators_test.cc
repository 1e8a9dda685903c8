// What ONNX's node cases leave out. Expected values are worked out from the operators' specifications.
#include <cmath>
#include <numeric>

#include "import/onnx/onnx_model.h"

namespace kiln::test {

TEST_CASE("ONNX models of unusual rank give the right values") {
  OnnxModel model(13, {1, 28, 28});
  model.Weight("scale", Floats({}, {0.5F})).Node("QuantizeLinear", {"x", "scale"}, "q");
  model.Node("DequantizeLinear", {"q", "scale"}, "real").Node("Softmax", {"real"}, "y").Int("axis", -1);
  const std::vector<float> y = ToVector(model.Run(Floats({1, 28, 28}, {0.9F})));
  CHECK(y[0] == Approx(std::exp(1.0) / (std::exp(1.0) + 27)));
  CHECK(y[28] == Approx(1.0 / 28));
}

TEST_CASE("an ONNX Hamming window has the coefficients of its opset") {
  const auto [opset, edge] = GENERATE(table<int64_t, double>({{17, 4.0 / 46}, {29, 0.08}}));
  OnnxModel model(opset, {2});
  model.Weight("size", Tensor::Of<int64_t>({}, {2})).Node("HammingWindow", {"size"}, "w").Node("Mul", {"x", "w"}, "y");
  CHECK(ToVector(model.Run(Floats({2}, {1, 1})))[0] == Approx(edge));
}

TEST_CASE("ONNX operands keep their order when one is a constant") {
  const auto run = [](const std::string& op, const std::vector<std::string>& inputs) {
    return ToVector(
        OnnxModel(13, {1, 4}).Weight("c", Floats({1}, {8})).Node(op, inputs, "y").Run(Floats({1, 4}, {1, 2, 4, 16})));
  };
  CHECK(run("Sub", {"x", "c"}) == std::vector<float>{-7, -6, -4, 8});
  CHECK(run("Sub", {"c", "x"}) == std::vector<float>{7, 6, 4, -8});
  CHECK(run("Div", {"x", "c"}) == std::vector<float>{0.125, 0.25, 0.5, 2});
  CHECK(run("Div", {"c", "x"}) == std::vector<float>{8, 4, 2, 0.5});
  CHECK(run("Mul", {"c", "x"}) == std::vector<float>{8, 16, 32, 128});
}

TEST_CASE("an ONNX batch normalisation scales the bias of the convolution before it") {
  OnnxModel model(13, {1, 2, 1, 1});
  model.Weight("w", Floats({2, 1, 1, 1}, {3, 5})).Weight("ones", Floats({2}, {1, 1}));
  model.Weight("twos", Floats({2}, {2, 2})).Weight("zeros", Floats({2}, {}));
  model.Node("Conv", {"x", "w", "ones"}, "conv").Int("group", 2);
  model.Node("BatchNormalization", {"conv", "twos", "zeros", "zeros", "ones"}, "y").Float("epsilon", 0);
  CHECK(ToVector(model.Run(Floats({1, 2, 1, 1}, {1, 2}))) == std::vector<float>{8, 22});
}

TEST_CASE("an ONNX average pool counts a Pad's zeros, but not its own padding") {
  OnnxModel model(10, {1, 1, 1, 2});
  model.Node("Pad", {"x"}, "padded").Ints("pads", {0, 0, 0, 1, 0, 0, 0, 0});
  model.Node("AveragePool", {"padded"}, "y").Ints("kernel_shape", {1, 2}).Ints("pads", {0, 0, 0, 1});
  CHECK(ToVector(model.Run(Floats({1, 1, 1, 2}, {4, 8}))) == std::vector<float>{2, 6, 8});
}

TEST_CASE("ONNX's Resize from 86 to 256 by a scale samples where each mode says") {
  constexpr double kScale = 256.0 / 86;
  const std::map<std::string, double> position_of_100 = {
      {"half_pixel", 100.5 / kScale - 0.5},
      {"pytorch_half_pixel", 100.5 / kScale - 0.5},
      {"half_pixel_symmetric", 100.5 / kScale - 0.5},
      {"align_corners", 100.0 * 85 / 255},
      {"asymmetric", 100 / kScale},
  };
  std::vector<float> ramp(86);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  for (const auto& [mode, position] : position_of_100) {
    CAPTURE(mode);
    OnnxModel model(19, {1, 86});
    model.Weight("scales", Floats({2}, {1, static_cast<float>(kScale)})).Node("Resize", {"x", "", "scales"}, "y");
    const Tensor y =
        model.String("mode", "linear").String("coordinate_transformation_mode", mode).Run(Floats({1, 86}, ramp));
    REQUIRE(y.shape() == Shape{1, 256});
    CHECK(ToVector(y)[100] == Approx(position));
  }
}

TEST_CASE("ONNX's align_corners keeps the corners when a scale gives a fractional length") {
  const auto model = [](int64_t opset) {
    return OnnxModel(opset, {4})
        .Weight("scales", Floats({1}, {0.6F}))
        .Node("Resize", {"x", "", "scales"}, "y")
        .String("mode", "linear")
        .String("coordinate_transformation_mode", "align_corners");
  };
  for (const int64_t opset : {13, 19}) CHECK(model(opset).Run(Floats({4}, {1, 2, 3, 4})) == Floats({2}, {1, 4}));
}

TEST_CASE("ONNX's Resize crops to a constant region, and fills in what lies outside the input") {
  OnnxModel model(19, {5});
  model.Weight("region", Floats({2}, {0.375F, 1.125F})).Weight("sizes", Tensor::Of<int64_t>({1}, {4}));
  model.Node("Resize", {"x", "region", "", "sizes"}, "y").String("mode", "linear").Float("extrapolation_value", -1);
  model.String("coordinate_transformation_mode", "tf_crop_and_resize");
  CHECK(model.Run(Floats({5}, {0, 10, 20, 30, 40})) == Floats({4}, {15, 25, 35, -1}));
}

TEST_CASE("ONNX's LogSoftmax keeps a log-probability that is nearly zero") {
  const Tensor y = OnnxModel(13, {3}).Node("LogSoftmax", {"x"}, "y").Run(Floats({3}, {-18, 0, -18}));
  CHECK(ToVector(y)[1] == Approx(-std::log1p(2 * std::exp(-18.0))));
}

TEST_CASE("an ONNX model in QDQ form keeps its scales") {
  OnnxModel model(13, {1, 2});
  model.Weight("in", Floats({}, {0.5F})).Weight("out", Floats({}, {0.25F})).Weight("zero", Tensor::Of<int8_t>({}, {3}));
  model.Weight("w", Tensor::Of<int8_t>({2, 2}, {1, 2, 3, 4})).Weight("w_scales", Floats({2}, {1, 0.25F}));
  model.Weight("b", Tensor::Of<int32_t>({2}, {2, 1})).Weight("b_scales", Floats({2}, {0.5F, 0.125F}));
  model.Node("QuantizeLinear", {"x", "in", "zero"}, "q").Node("DequantizeLinear", {"q", "in", "zero"}, "a");
  model.Node("DequantizeLinear", {"w", "w_scales"}, "weights").Int("axis", 1);
  model.Node("DequantizeLinear", {"b", "b_scales"}, "bias").Int("axis", 0);
  model.Node("Gemm", {"a", "weights", "bias"}, "sum").Node("QuantizeLinear", {"sum", "out", "zero"}, "y");

  const Graph graph = Must(model.Import());
  const auto dense = std::ranges::find_if(graph.order(), &Node::is<Dense>);
  REQUIRE(dense != graph.order().end());
  CHECK((*dense)->input(1)->type() == TensorType{DType::kInt8, {2, 2}, Quantization{{1, 0.25F}, {0, 0}, 0}});
  CHECK((*dense)->input(2)->type().dtype == DType::kInt32);
  // The input rounds to (1, 2.5), and the sums are 9.5 and 3.125. That is 38 and 12.5 steps.
  const Tensor y = model.Run(Floats({1, 2}, {1.1F, 2.4F}));
  CHECK(y == Tensor::Of<int8_t>({1, 2}, {41, 15}));
}

TEST_CASE("ONNX operators work on the plain integers between QuantizeLinear and DequantizeLinear") {
  OnnxModel model(14, {1, 1, 6});
  model.Weight("scale", Floats({}, {0.5F}))
      .Weight("zero", Tensor::Of<int8_t>({}, {0}))
      .Weight("top", Tensor::Of<int8_t>({}, {6}));
  model.Node("QuantizeLinear", {"x", "scale", "zero"}, "q");
  model.Node("MaxPool", {"q"}, "pooled").Ints("kernel_shape", {2}).Ints("strides", {2});
  model.Node("Relu", {"pooled"}, "positive").Node("Clip", {"positive", "", "top"}, "clipped");
  model.Node("DequantizeLinear", {"clipped", "scale", "zero"}, "y");
  CHECK(model.Run(Floats({1, 1, 6}, {-3, -1, 1.4F, 0, 9, 2})) == Floats({1, 1, 3}, {0, 1.5F, 3}));
}

TEST_CASE("ONNX's integer sums are exact beyond the precision of a float") {
  constexpr int64_t kDepth = 1001;
  const bool conv = GENERATE(false, true);
  const Shape shape = conv ? Shape{1, kDepth, 1, 1} : Shape{kDepth};
  OnnxModel model(13, shape);
  model.Weight("w", Tensor::Of(shape, std::vector<uint8_t>(kDepth, 255)));
  model.Node("Cast", {"x"}, "q")
      .Int("to", TensorProto::UINT8)
      .Node(conv ? "ConvInteger" : "MatMulInteger", {"q", "w"}, "y");
  const Tensor y = model.Run(Floats(shape, std::vector<float>(kDepth, 255)));
  CHECK(y.values<int32_t>()[0] == kDepth * 255 * 255);
}

TEST_CASE("absurd ONNX attributes and shapes are errors") {
  const int64_t huge = GENERATE(INT64_MAX, INT64_MIN, int64_t{1} << 40);
  const auto refused = [&](const std::string& op, const std::vector<std::string>& inputs,
                           const std::string& attribute = {}, size_t count = 0) {
    OnnxModel model(13, {1, 4, 2, 2});
    model.Weight("w", Floats({4, 4, 1, 1}, {}))
        .Weight("two", Floats({2}, {}))
        .Weight("one", Tensor::Of<int64_t>({}, {huge}));
    model.Weight("four", Tensor::Of({4}, std::vector(4, huge))).Weight("eight", Tensor::Of({8}, std::vector(8, huge)));
    model.Node(op, inputs, "y");
    if (!attribute.empty()) count == 0 ? model.Int(attribute, huge) : model.Ints(attribute, std::vector(count, huge));
    ExpectError(model.Import(), {"node 'y' (" + op});
  };
  for (const char* op : {"Conv", "ConvTranspose"}) {
    refused(op, {"x", "w"}, "group");
    refused(op, {"x", "w"}, "pads", 4);
    refused(op, {"x", "w"}, "dilations", 2);
  }
  refused("ConvTranspose", {"x", "w"}, "output_shape", 2);
  refused("ConvTranspose", {"x", "w"}, "output_padding", 2);
  refused("MaxPool", {"x"}, "kernel_shape", 2);
  refused("DepthToSpace", {"x"}, "blocksize");
  refused("SpaceToDepth", {"x"}, "blocksize");
  refused("LRN", {"x"}, "size");
  refused("Cast", {"x"}, "to");
  for (const char* op : {"Expand", "Tile", "Reshape", "Split"}) refused(op, {"x", "four"});
  refused("ConstantOfShape", {"four"});
  refused("Pad", {"x", "eight"});
  refused("Resize", {"x", "", "", "four"});
  refused("TopK", {"x", "one"});
  refused("OneHot", {"x", "one", "two"});
}

TEST_CASE("the list of ONNX operators is in order, with no name twice") {
  const std::vector<SourceOperator> list = OnnxOperators();
  CHECK(std::ranges::adjacent_find(list, std::greater_equal(), &SourceOperator::name) == list.end());
  for (const char* name : {"Conv", "If", "com.microsoft.QGemm"})
    CHECK(std::ranges::count(list, name, &SourceOperator::name) == 1);
}

}  // namespace kiln::test
