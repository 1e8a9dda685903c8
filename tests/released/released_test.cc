// The files beside this one were written by the first release, and are never rewritten. Each holds the demo model, as
// config.json has it compiled.
#include "command.h"
#include "kiln/data/npy.h"

namespace kiln::test {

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

}  // namespace kiln::test
