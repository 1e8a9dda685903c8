#include <cmath>

#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "support.h"

namespace kiln::test {

TEST_CASE("text from a model cannot drive a terminal") {
  CHECK(Printable("conv/Ünï 卷积 🙂") == "conv/Ünï 卷积 🙂");
  CHECK(Printable("a\x1b[2J\n\x7f") == R"(a\x1b[2J\x0a\x7f)");
  CHECK(Printable("\xc2\x9b") == R"(\xc2\x9b)");          // The one-character form of ESC [.
  CHECK(Printable("\xc0\x9b") == R"(\xc0\x9b)");          // An overlong ESC.
  CHECK(Printable("\xed\xa0\x80") == R"(\xed\xa0\x80)");  // A surrogate.
  CHECK(Printable("\xe5\x8d") == R"(\xe5\x8d)");          // Cut short.
}

TEST_CASE("types beyond the limits are refused without overflow") {
  Must(Validate({DType::kFloat32, {0, 3}}));
  ExpectError(Validate({DType::kFloat32, {2, -1}}), {"negative"});
  ExpectError(Validate({DType::kFloat32, Shape(9, 1)}), {"rank 9"});
  ExpectError(Validate({DType::kUInt8, {int64_t{1} << 32, int64_t{1} << 32}}), {"2 GiB"});
  ExpectError(Validate({DType::kUInt8, {0, INT64_MAX}}), {"2 GiB"});
  ExpectError(Validate({DType::kUInt8, {4}, Quantization::PerTensor(0, 0)}), {"scale"});
  ExpectError(Validate({DType::kUInt8, {4}, Quantization::PerTensor(1, 256)}), {"zero point 256"});
  ExpectError(Validate({DType::kInt8, {4}, Quantization{{1, 1}, {0, 0}}}), {"2 scales"});
}

TEST_CASE("quantising rounds halves to even and saturates") {
  const TensorType type{DType::kUInt8, {7}, Quantization::PerTensor(2, 10)};
  const Tensor stored = Quantize(Floats({7}, {1, 3, -1, -3, 1000, -1000, NAN}), type);
  CHECK(ToVector(stored.ViewAs({DType::kUInt8, {7}})) == std::vector<float>{10, 12, 10, 8, 255, 0, 10});
  CHECK(ToVector(stored) == std::vector<float>{0, 4, 0, -4, 490, -20, 0});
}

TEST_CASE("scales along an axis follow a transpose") {
  const Tensor stored =
      Tensor::Of<int8_t>({6}, {1, 2, 3, 4, 5, 6}).ViewAs({DType::kInt8, {2, 3}, Quantization{{1, 10}, {0, 1}}});
  CHECK(ToVector(stored) == std::vector<float>{1, 2, 3, 30, 40, 50});
  CHECK(ToVector(Transposed(stored, {1, 0})) == std::vector<float>{1, 30, 2, 40, 3, 50});
}

TEST_CASE("a reader stops at the end of its bytes") {
  const Bytes bytes = ToBytes(uint32_t{7}, uint16_t{9});
  ByteReader reader(bytes);
  CHECK(reader.Read<uint32_t>() == 7);
  CHECK(reader.ok());
  CHECK(reader.ReadArray<uint64_t>(UINT64_MAX / 4).empty());
  CHECK(reader.Read<uint16_t>() == 0);
  CHECK_FALSE(reader.ok());
}

TEST_CASE("writing a file replaces it whole and leaves nothing else") {
  const TempDir dir;
  const std::string path = dir.Write("naïve name.bin", AsBytes(std::string("a longer text")));
  Must(WriteFile(MakeLink(path, dir / "link") ? dir / "link" : path, AsBytes(std::string("new"))));
  CHECK(AsText(Must(ReadFile(path))) == "new");
  std::filesystem::remove(dir.Native("link"));

  std::filesystem::create_directory(dir.Native("folder"));
  ExpectError(WriteFile(dir / "folder", {}), {"folder: cannot write"});
  ExpectError(WriteFile(dir / "missing/file", {}), {"missing/file: cannot write"});
  ExpectError(ReadFile(dir / "absent"), {"absent: cannot read"});
  ExpectError(ReadFile(dir / "folder"), {"folder: cannot read"});
  CHECK(dir.List() == std::vector<std::string>{"folder", "naïve name.bin"});
}

TEST_CASE("a file that is mapped keeps its bytes when it is replaced") {
  const TempDir dir;
  const std::string path = dir.Write("large.bin", Bytes(size_t{17} << 20, 1));
  const MappedFile mapped = Must(MapFile(path));
  const Status replaced = WriteFile(path, Bytes(3, 2));
#ifdef _WIN32  // Wine, and a disk without NTFS, refuse.
  CHECK(Must(ReadFile(path)).size() == (replaced.ok() ? 3 : mapped.bytes.size()));
#else
  Must(replaced);
  CHECK(Must(ReadFile(path)) == Bytes(3, 2));
#endif
  CHECK(std::ranges::count(mapped.bytes, 1) == 17 << 20);
  CHECK(dir.List() == std::vector<std::string>{"large.bin"});
}

TEST_CASE("NetInfo has the documented JSON keys and reads back") {
  const NetInfo info{
      .target = "k210",
      .format = "kmodel-v4",
      .bits = 8,
      .inputs = {{"x", {DType::kUInt8, {1, 3, 32, 32}, Quantization::PerTensor(1, 0)}, Layout::kNchw}},
      .outputs = {{"y", {DType::kFloat32, {1, 10}}}},
      .memory = {{"main", 4096, 4000}},
      .steps = {{"conv1", "conv2d", "kpu", {{1, 3}}, {{1, 4}}, 442368, {"why"}}},
  };
  CHECK(ToJson(info) == R"({"target":"k210","format":"kmodel-v4","stage":"generated","bits":8,"activation_bits":32,)"
                        R"("inputs":[{"name":"x","shape":[1,3,32,32],"dtype":"uint8","scale":1.0,"zero_point":0,)"
                        R"("layout":"NCHW","height":32,"width":32,"channels":3}],)"
                        R"("outputs":[{"name":"y","shape":[1,10],"dtype":"float32"}],)"
                        R"("memory":[{"space":"main","bytes":4096,"lower_bound":4000}],"tags":[],)"
                        R"("steps":[{"name":"conv1","op":"conv2d","device":"kpu","macs":442368,)"
                        R"("input_shapes":[[1,3]],"output_shapes":[[1,4]],"notes":["why"]}]})");
  CHECK(Must(NetInfoFromJson(ToJson(info))) == info);
  ExpectError(NetInfoFromJson(R"({"target": 3})"), {"damaged"});
  CHECK(Must(NetInfoFromJson(ToJson({.target = "\xff"}))).target == "\uFFFD");
}

TEST_CASE("a number in JSON is never cut down to fit an integer") {
  const auto read = [](const std::string& bits, const std::string& size) {
    return NetInfoFromJson(R"({"target":"","format":"","stage":"","inputs":[],"memory":[],"steps":[],"bits":)" + bits +
                           R"(,"outputs":[{"name":"y","dtype":"float32","shape":[)" + size + "]}]}");
  };
  const NetInfo info = Must(read("8.0", "1e3"));
  CHECK(info.bits == 8);
  CHECK(info.outputs.at(0).type.shape == Shape{1000});
  ExpectError(read("4294967304", "1"), {"4294967304 is not from"});
  for (const char* size : {"2.5", "4e101", "9223372036854775808", "true"}) ExpectError(read("8", size), {"integer"});
}

}  // namespace kiln::test
