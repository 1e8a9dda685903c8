// Arithmetic means what the model says, from the file to the run.
#include <cmath>

#include "generated_source.h"
#include "import/onnx/onnx_model.h"

namespace kiln::test {

TEST_CASE("float64 is computed in float64, and a kmodel refuses it by name") {
  // Seconds since 1970, of which a float32 resolves only 128.
  OnnxModel model(13, {1, 2}, TensorProto::DOUBLE);
  model.Weight("epoch", Tensor::Of<double>({}, {1.7e9})).Weight("w", Tensor::Of<double>({2, 2}, {1, 0, 1e-9, 1}));
  model.Node("Sub", {"x", "epoch"}, "since").Node("MatMul", {"since", "w"}, "mixed").Node("Sqrt", {"mixed"}, "y");
  const Tensor x = Tensor::Of<double>({1, 2}, {1.7e9 + 0.25, 1.7e9 + 9});
  const Tensor expected = Tensor::Of<double>({1, 2}, {std::sqrt(0.25 + 9 * 1e-9), 3});
  CHECK(model.Run(x) == expected);
  CHECK(GeneratedSource(Must(model.Import()), {}).Run({&x, 1})[0] == expected);
  const Artifact stage = Must(Compile(Must(model.Import()), {.stop_after = Stage::kOptimized}));
  CHECK(RunFile(stage.bytes, {&x, 1})[0] == expected);
  ExpectError(Compile(Must(model.Import()), {.target = "k210"}), {"'x'", "float64"});
}

TEST_CASE("a float64 window may have a stride that is longer than the map") {
  OnnxModel model(13, {1, 1, 1, 6}, TensorProto::DOUBLE);
  model.Node("MaxPool", {"x"}, "y").Ints("kernel_shape", {1, 2}).Ints("strides", {4, 4});
  CHECK(model.Run(Tensor::Of<double>({1, 1, 1, 6}, {1, 2, 9, 9, 6, 5})) == Tensor::Of<double>({1, 1, 1, 2}, {2, 6}));
}

TEST_CASE("a cast to float64 inside a model keeps what float32 would lose") {
  OnnxModel model(13, {2});
  model.Weight("big", Tensor::Of<double>({}, {1e12}));
  model.Node("Cast", {"x"}, "wide").Int("to", TensorProto::DOUBLE);
  model.Node("Add", {"wide", "big"}, "up").Node("Sub", {"up", "big"}, "down");
  model.Node("Cast", {"down"}, "y").Int("to", TensorProto::FLOAT);
  CHECK(ToVector(model.Run(Floats({2}, {0.5, -3}))) == std::vector<float>{0.5, -3});
  ExpectError(Compile(Must(model.Import()), {.target = "k210"}), {"float64"});
}

TEST_CASE("powers and means of integers are exact") {
  OnnxModel power(15, {2}, TensorProto::INT64);
  power.Weight("n", Tensor::Of<int64_t>({}, {17})).Node("Pow", {"x", "n"}, "y");
  CHECK(power.Run(Tensor::Of<int64_t>({2}, {3, -7})) == Tensor::Of<int64_t>({2}, {129140163, -232630513987207}));

  OnnxModel mean(13, {4}, TensorProto::INT32);
  mean.Node("ReduceMean", {"x"}, "y");
  CHECK(mean.Run(Tensor::Of<int32_t>({4}, {2000000000, 2000000000, 2000000004, 2000000004})) ==
        Tensor::Of<int32_t>({1}, {2000000002}));
}

TEST_CASE("a long sum does not drift") {
  const std::string op = GENERATE("ReduceMean", "GlobalAveragePool");
  OnnxModel model(13, {1, 1, 2048, 2048});
  model.Node(op, {"x"}, "y");
  const Tensor x = Floats({1, 1, 2048, 2048}, std::vector(2048 * 2048, 0.7F));
  CHECK(ToVector(model.Run(x))[0] == Approx(0.7F).epsilon(1e-5));
}

TEST_CASE("nor does a long sum drift in a kmodel, whatever its length") {
  const Shape shape = GENERATE(Shape{1, 400, 400}, Shape{1, 160'000}, Shape{1, 100'003});
  OnnxModel model(13, shape);
  model.Node("ReduceMean", {"x"}, "y");
  const Tensor x = Floats(shape, std::vector(ElementCount(shape), 1000.1F));
  const Artifact kmodel = Must(Compile(Must(model.Import()), {.target = "k210"}));
  CHECK(ToVector(RunFile(kmodel.bytes, {&x, 1})[0])[0] == Approx(1000.1F).epsilon(5e-5));
}

TEST_CASE("a large mean is subtracted before the weights, not folded into the bias") {
  OnnxModel model(13, {1, 3});
  model.Weight("mean", Floats({3}, {1e6, 2e6, 3e6})).Weight("w", Floats({3, 1}, {0.3F, 0.7F, -0.9F}));
  model.Node("Sub", {"x", "mean"}, "centred").Node("MatMul", {"centred", "w"}, "y");
  const Tensor y = model.Run(Floats({1, 3}, {1e6F + 0.5F, 2e6F - 0.25F, 3e6F + 1}));
  CHECK(ToVector(y)[0] == Approx(0.15 - 0.175 - 0.9).epsilon(1e-5));
}

TEST_CASE("the logarithm of a tiny probability is finite") {
  OnnxModel model(13, {1, 2});
  model.Node("Softmax", {"x"}, "p").Node("Log", {"p"}, "y");
  CHECK(ToVector(model.Run(Floats({1, 2}, {0, -92})))[1] == Approx(-92).epsilon(1e-3));
}

TEST_CASE("a layout follows from the operators, whatever the sizes") {
  const auto layouts = [](const OnnxModel& model) {
    const Graph graph = Must(model.Import());
    return std::pair(InputInfo(graph)[0].layout, OutputInfo(graph)[0].layout);
  };
  // Three columns look like three colours.
  OnnxModel latent(13, {1, 4, 8, 3});
  latent.Weight("w", Random({.shape = {5, 4, 1, 1}})).Node("Conv", {"x", "w"}, "y");
  CHECK(layouts(latent) == std::pair(Layout::kNchw, Layout::kNchw));

  ExpectError(Compile(Must(latent.Import()), Options({{"layout", "x=NHWC"}})), {"'x'", "NCHW"});

  OnnxModel mixed(13, {1, 3, 3, 3});
  mixed.Weight("w", Random({.shape = {3, 3, 1, 1}})).Node("Transpose", {"x"}, "planes").Ints("perm", {0, 3, 1, 2});
  mixed.Node("Conv", {"planes", "w"}, "y");
  CHECK(layouts(mixed) == std::pair(Layout::kNhwc, Layout::kNchw));

  OnnxModel unclear(13, {1, 3, 8, 3});
  unclear.Node("Relu", {"x"}, "y");
  CHECK(layouts(unclear) == std::pair(Layout::kNone, Layout::kNone));
  ExpectError(Compile(Must(unclear.Import()), {.normalize = "0to1"}), {"'x'", "--layout"});
  const Artifact told = Must(Compile(Must(unclear.Import()), Options({{"normalize", "0to1"}, {"layout", "x=NHWC"}})));
  CHECK(told.info.inputs[0].layout == Layout::kNhwc);
}

}  // namespace kiln::test
