// The C that firmware gets for the steps around a kmodel, against what `kiln run` does.
#include "generated_source.h"
#include "kiln/driver/caller_steps.h"

namespace kiln::test {

TEST_CASE("a kmodel between its generated C steps gives the detections of kiln run") {
  const bool warps = GENERATE(false, true);
  TestGraph g;
  g.Out(g.Conv(g.In({1, 3, 16, 16}, Layout::kNchw), 7, Same(3, 2)), Layout::kNchw);
  CompileOptions options = Options({{"output-name", "net.kmodel"},
                                    {"normalize", "n1to1"},
                                    {"frame", "40x30"},
                                    {"frame-format", "rgb565"},
                                    {"detect", "box,objectness,classes"},
                                    {"strides", "2"},
                                    {"score", "sigmoid(objectness) * softmax(class)"},
                                    {"box-centre", "(cell + t) * stride"},
                                    {"box-size", "exp(t) * 2 * stride"},
                                    {"score-threshold", "0.2"}});
  Must(warps ? options.Set("warp", "true") : options.Set("fit", "letterbox:114"));
  const Artifact artifact =
      Must(Compile(g.graph.Clone(), options, CalibrateOn({{Random({DType::kUInt8, {1, 3, 16, 16}})}})));
  const TempDir dir;
  Must(WriteArtifact(artifact, dir / "net.kmodel"));
  Succeeded(SpawnCompiler({"-xc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC",
                           dir / "net_pipeline.c", "-o", dir / "net.so"}));
  const std::shared_ptr<void> library(LoadSharedLibrary(dir.Native("net.so")));

  const Program whole = Must(WithCallerSteps(Must(Program::Load(artifact.bytes))));
  std::vector<Tensor> inputs = {Random(whole.info().inputs[0].type)};
  if (warps) inputs.push_back(Floats(whole.info().inputs[1].type.shape, {0.6F, 0.2F, -3, -0.2F, 0.6F, 2}));
  const std::vector<Tensor> expected = Must(Must(whole.CreateSession()).Run(inputs));

  Tensor planes(artifact.info.inputs[0].type);
  void* make_input = FindSymbol(library, "net_make_input");
  if (warps) {
    reinterpret_cast<void (*)(const uint8_t*, const float*, uint8_t*)>(make_input)(
        inputs[0].bytes().data(), inputs[1].values<float>().data(), planes.mutable_bytes().data());
  } else {
    reinterpret_cast<void (*)(const uint8_t*, uint8_t*)>(make_input)(inputs[0].bytes().data(),
                                                                     planes.mutable_bytes().data());
  }
  const Tensor head = RunFile(artifact.bytes, {&planes, 1})[0];
  const uint8_t* heads = head.values<uint8_t>().data();
  struct Detection {
    float score;
    int class_index;
    float box[4];
  } list[256];
  const int count = reinterpret_cast<int (*)(const void*, float, Detection*, int*)>(FindSymbol(library, "net_detect"))(
      static_cast<const void*>(&heads), 0.2F, list, nullptr);

  REQUIRE(count > 3);
  REQUIRE(count == expected[1].values<int32_t>()[0]);
  for (int64_t i = 0; i < count; ++i) {
    const auto& [score, class_index, box] = list[i];
    const std::span<const float> row = expected[0].values<float>().subspan(6 * i, 6);
    ExpectClose(Floats({6}, {box[0], box[1], box[2], box[3], score, static_cast<float>(class_index)}),
                Floats({6}, {row.begin(), row.end()}), 1e-5);
  }
}

}  // namespace kiln::test
