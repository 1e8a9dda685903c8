// Which inputs are normalised.
#include "support.h"

namespace kiln::test {

TEST_CASE("normalisation goes to pictures only, and a doubt about which they are is an error") {
  const int64_t channels = GENERATE(1, 8);
  TestGraph g;
  Value* photo = g.In({1, 3, 2, 2}, Layout::kNchw);
  Value* other = g.In({1, channels, 2, 2}, Layout::kNchw);
  g.Out(g.Add(Concat{1}, {photo, other}));
  const std::string photo_name = photo->producer().name;

  const StatusOr<Artifact> unnamed = Compile(g.graph.Clone(), {.normalize = "0to1"});
  if (channels == 1) ExpectError(unnamed, {photo_name, other->producer().name, "NAME=0to1"});
  const Artifact artifact =
      channels == 1 ? Must(Compile(g.graph.Clone(), Options({{"normalize", photo_name + "=0to1"}}))) : Must(unnamed);
  const std::vector inputs = {Tensor::Of({1, 3, 2, 2}, std::vector<uint8_t>(12, 51)),
                              Floats(other->shape(), std::vector(4 * channels, 7.0F))};
  const std::vector<float> values = ToVector(RunFile(artifact.bytes, inputs)[0]);
  CHECK(values.front() == Approx(0.2));
  CHECK(values.back() == 7);
}

TEST_CASE("a normalisation that misses a quantised input's range is refused") {
  const auto compile = [](float scale, const CompileOptions& options) {
    TestGraph g;
    const TensorType type{DType::kInt8, {1, 1, 2, 2}, Quantization::PerTensor(scale, -128)};
    g.Out(g.Add(Convert{}, {Must(g.graph.AddInput("x", type, Layout::kNchw))}));
    return Compile(std::move(g.graph), options);
  };
  Must(compile(1.0F / 255, {.normalize = "0to1"}));
  ExpectError(compile(0.5F, {.normalize = "0to1"}), {"input 'x'", "only 3 of its levels"});
  ExpectError(compile(1.0F / 255, {.mean = {0}, .deviation = {1}}), {"0..255", "only 2 of its levels"});
}

TEST_CASE("each picture may have a normalisation of its own, which a stage file keeps") {
  TestGraph g;
  Value* a = g.In({1, 1, 1, 1}, Layout::kNchw);
  Value* b = g.In({1, 1, 1, 1}, Layout::kNchw);
  g.Out(g.Add(Concat{1}, {a, b}));
  const CompileOptions options =
      Options({{"mean", a->producer().name + "=10"}, {"std", b->producer().name + "=4"}, {"stop-after", "parsed"}});
  const Artifact artifact = Must(CompileModel(Must(Compile(g.graph.Clone(), options)).bytes));
  const Tensor pixel = Tensor::Of<uint8_t>({1, 1, 1, 1}, {20});
  CHECK(ToVector(RunFile(artifact.bytes, std::vector{pixel, pixel})[0]) == std::vector<float>{10, 5});
  ExpectError(Compile(g.graph.Clone(), Options({{"mean", "nobody=1"}})), {"no input 'nobody'"});
}

}  // namespace kiln::test
