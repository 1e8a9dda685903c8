// The files beside this one were written by a release, and are never rewritten. v1.kiln and v1.json hold the demo
// model, as config.json has it compiled. Each folder in v1 and v2 has a small network of random weights in that version
// of its format, its inputs, and the outputs that the release gave. Those in v1 also have it in version 2.
#include <set>

#include "command.h"
#include "kiln/data/npy.h"
#include "kiln/runtime/kiln_file.h"
#include "runtime/cpu/command.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> Numbered(const fs::path& folder, const std::string& stem) {
  std::vector<std::string> paths;
  for (int i = 0; fs::exists(folder / Formatted("%s_%d.npy", stem, i)); ++i)
    paths.push_back(Utf8(folder / Formatted("%s_%d.npy", stem, i)));
  return paths;
}

// Integers must be the same, and floats within 0.0001 of the largest magnitude.
void ExpectReleasedOutputs(const std::string& file, const fs::path& folder) {
  INFO(Utf8(folder));
  const TempDir dir;
  std::vector<std::string> command = {"run", "-o", dir / "out", file};
  std::ranges::copy(Numbered(folder, "input"), std::back_inserter(command));
  Succeeds(command);
  const std::vector<std::string> expected = Numbered(folder, "output"), actual = Numbered(dir.Native("out"), "output");
  REQUIRE_FALSE(expected.empty());
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const Tensor wanted = Must(ReadNpy(expected[i])), given = Must(ReadNpy(actual[i]));
    if (IsFloat(wanted.dtype())) {
      ExpectClose(given, wanted, 1e-4);
    } else {
      CHECK(given == wanted);
    }
  }
}

void AddKernels(const fs::path& file, std::set<std::string>& seen) {
  for (const Step& step : Must(ReadKilnFile(Must(ReadFile(Utf8(file))))).steps) {
    if (step.control) continue;
    seen.insert(step.kernel);
    for (const cpu::BandedKernels& band : Must(cpu::KernelCommand::Decode(step.arguments)).bands) {
      for (const kernels::Kernel& kernel : band.kernels) seen.emplace(kernel.name());
    }
  }
}

}  // namespace

TEST_CASE("files of format version 1 still give PyTorch's results") {
  const std::string folder = KILN_RELEASED_DIR "/";
  const Json example = Json::parse(Text(Demo("pytorch_results.json")))["example"];
  const TempDir dir;
  const auto check = [&](const std::string& file) {
    INFO(file);
    Succeeds({"run", file, Demo(example["image"]), "-o", dir / "out"});
    ExpectClose(Must(ReadNpy(dir / "out/output_0.npy")), Floats({1, 10}, example["logits"]), 0.03);
  };
  check(folder + "v1.kiln");
  check(folder + "v1.json");
  Succeeds({"compile", folder + "v1.json", "-o", dir / "onward.kiln"});
  check(dir / "onward.kiln");
  Succeeds({"compile", Demo("model.onnx"), "--config", folder + "config.json", "-o", dir / "again.kiln"});
  check(dir / "again.kiln");
}

TEST_CASE("each CPU kernel of format version 1 gives the outputs that it gave") {
  std::set<std::string> seen;
  for (const fs::path& folder : fs::directory_iterator(KILN_RELEASED_DIR "/v1")) {
    ExpectReleasedOutputs(Utf8(folder / "file.kiln"), folder);
    AddKernels(folder / "file.kiln", seen);
  }
  CHECK(Join(std::vector(seen.begin(), seen.end()), " ") ==
        "bands binary cast compare conv copy decode_boxes depthwise_conv dequantize dequantize_along_axis det_post "
        "flip_sign gather image_make integer_binary integer_reduce layer_norm look_up nms normalize pool quantize "
        "quantize_along_axis quantized_binary quantized_conv quantized_depthwise_conv quantized_pool reduce "
        "resample resize select softmax top_indices unary unpacked_conv warp_affine winograd2_conv winograd4_conv");
}

TEST_CASE("files of format version 2 give the outputs that they gave, with each CPU kernel") {
  std::set<std::string> seen;
  for (const fs::path& file : fs::recursive_directory_iterator(KILN_RELEASED_DIR)) {
    const fs::path folder = file.parent_path();
    if (file.stem() != (folder.parent_path().filename() == "v2" ? "file" : "as_version_2")) continue;
    ExpectReleasedOutputs(Utf8(file), folder);
    if (file.extension() == ".kiln" && folder.filename() != "any_size") AddKernels(file, seen);
    if (file.extension() != ".json") continue;
    const TempDir dir;
    const std::string onward = dir / (folder.filename() == "stage_k210" ? "net.kmodel" : "net.kiln");
    Succeeds({"compile", Utf8(file), "-o", onward});
    Succeeds({"run", onward, Utf8(folder / "input_0.npy")});
  }
  constexpr size_t kKernelsOfVersion2 = 65;
  CHECK(seen.size() == kKernelsOfVersion2 + seen.count("bands"));
}

TEST_CASE("zoo models that the first release compiled give the outputs that they gave") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  int files = 0;
  for (const fs::path& file : fs::recursive_directory_iterator(*data + "/released/v1")) {
    if (file.stem() != "file") continue;
    ExpectReleasedOutputs(Utf8(file), file.parent_path());
    ++files;
    if (file.extension() != ".json") continue;
    const TempDir dir;
    const std::string onward =
        dir / (Json::parse(Text(Utf8(file)))["options"]["target"] == "k210" ? "net.kmodel" : "net.kiln");
    Succeeds({"compile", Utf8(file), "-o", onward});
    Succeeds({"run", onward, Utf8(file.parent_path() / "input_0.npy")});
  }
  CHECK(files > 0);
}

}  // namespace kiln::test
