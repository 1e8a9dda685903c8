// What the importers share.
#include "kiln/import/import.h"

#include <cmath>

#include "import/builder.h"
#include "import/cut.h"
#include "support.h"

namespace kiln::test {

using namespace std::string_literals;

TEST_CASE("a file of another kind is recognised, with advice") {
  const auto [start, advice] = GENERATE(table<std::string, std::string>({
      {"\x89HDF\r\n\x1a\n", "Keras"},
      {"PK\3\4....metadata.json....model.weights.h5", "Keras"},
      {"PK\3\4....archive/data.pkl", "torch.onnx.export"},
      {"PK\3\4....model.onnx", "unpack"},
      {"\x80\2\x8a\n....ctorch._utils", "PyTorch"},
      {"\n\5LeNet\xa2\6..\x12\13Convolution", "Caffe model that is truncated"},
      {"\n\x20\n\1x\x12\13Placeholder", "TensorFlow"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull"},
      {"\n\n<!DOCTYPE html>\n<html>", "web page"},
      {"\x50\0\0\0\0\0\0\0{\"weight\":"s, "safetensors"},
      {"\3\0\0\0\1\0\0\0"s, "kmodel v3"},
  }));
  ExpectError(ImportModel(AsBytes(start)), {advice});
}

TEST_CASE("a cut is suggested before a refused tail, but not before most of the model") {
  std::vector<SourceNode> nodes = {{{"x"}, {"features"}},          {{"features"}, {"boxes"}},
                                   {{"features"}, {"scores"}},     {{"features"}, {"mask"}},
                                   {{"x"}, {"unused"}, true},      {{"boxes", "scores", "limit"}, {"kept"}, true},
                                   {{"boxes", "kept"}, {"result"}}};
  const std::vector<std::string> outputs = {"result", "mask"};
  const std::vector<std::string> computed = {"features", "boxes", "scores", "mask"};
  CHECK(NeededNodes(nodes, outputs) == std::vector{true, true, true, true, false, true, true});
  CHECK(SuggestCut(nodes, outputs, computed) == std::vector<std::string>{"boxes", "scores", "mask"});
  nodes[1].refused = nodes[2].refused = true;
  CHECK(SuggestCut(nodes, outputs, computed).empty());
}

// The bit patterns are those of IEEE 754.
TEST_CASE("halves widen exactly") {
  const std::array<uint16_t, 6> halves = {0x3C00, 0xC100, 0x7BFF, 0x0001, 0x0400, 0xFC00};
  CHECK(Must(FromHalves({6}, AsBytes(halves))) == Floats({6}, {1, -2.5, 65504, 0x1p-24, 0x1p-14, -INFINITY}));
  CHECK(Must(FromHalves({1}, AsBytes(std::array<uint16_t, 1>{0xC020}), true)) == Floats({1}, {-2.5}));
}

}  // namespace kiln::test
