// Small files that ask for too much. The command meets each with 2 GiB of memory, a 256 KiB stack and 20 s.
#include "command.h"
#include "import/onnx/onnx_model.h"

namespace kiln::test {
namespace {

using Catch::Contains;

Result CompileUnderCaps(const std::string& model, const TempDir& dir) {
  const std::vector<std::string> arguments = {"compile", model, "-o", dir / "net.kiln"};
#if defined(_WIN32)
  return Kiln(arguments);
#elif defined(KILN_SLOWED) || \
    defined(__APPLE__)  // A sanitizer or an emulator reserves much more, and macOS has no cap.
  return KilnAfter("ulimit -s 256", arguments);
#else
  return KilnAfter("ulimit -s 256 && ulimit -v 2097152 && ulimit -t 20", arguments);
#endif
}

Result CompileUnderCaps(OnnxModel& model) {
  const TempDir dir;
  return CompileUnderCaps(dir.Write("model.onnx", AsBytes(model.proto().SerializeAsString())), dir);
}

void Refused(const Result& result, const std::string& part) {
  CHECK(result.status == 1);
  CHECK_THAT(result.err, Contains(part));
}

OnnxModel Chain(int length) {
  OnnxModel model(13, {1, 8});
  for (int i = 0; i < length; ++i) {
    model.Node(i % 2 == 0 ? "Sin" : "Softmax", {i == 0 ? "x" : std::to_string(i)},
               i + 1 == length ? "y" : std::to_string(i + 1));
  }
  return model;
}

}  // namespace

TEST_CASE("a chain of 100,000 nodes compiles on a small stack") {
  OnnxModel model = Chain(100'000);
  Succeeded(CompileUnderCaps(model));
}

TEST_CASE("past the limits on rank, tensor bytes and nodes, the refusal names the limit") {
  Refused(CompileUnderCaps(OnnxModel(13, Shape(9, 1)).Node("Relu", {"x"}, "y")), "8");
  Refused(CompileUnderCaps(OnnxModel(13, {1 << 20, 1 << 20}).Node("Relu", {"x"}, "y")), "2 GiB");
  Refused(CompileUnderCaps(OnnxModel(13, {int64_t{1} << 62, 4}).Node("Relu", {"x"}, "y")), "2 GiB");
  OnnxModel model = Chain((1 << 20) + 1);
  Refused(CompileUnderCaps(model), "1048576");
}

TEST_CASE("folding constants is limited in memory and in work") {
  const auto with_square = [](int64_t side) {
    OnnxModel model(13, {1});
    model.Weight("shape", Tensor::Of<int64_t>({2}, {side, side})).Node("ConstantOfShape", {"shape"}, "square");
    return model;
  };
  Refused(CompileUnderCaps(with_square(20'000).Node("Add", {"x", "square"}, "y")), "folding constants is limited");
  Refused(CompileUnderCaps(
              with_square(4000).Node("MatMul", {"square", "square"}, "product").Node("Add", {"x", "product"}, "y")),
          "folding constants is limited");
  OnnxModel copies = with_square(9500);
  copies.Node("Neg", {"square"}, "a").Node("Neg", {"a"}, "b").Node("Add", {"x", "b"}, "y");
  Refused(CompileUnderCaps(copies), "limited to 1 GiB");
}

TEST_CASE("tables whose size a file only states are limited in total") {
  const auto refused = [](OnnxModel& model) { Refused(CompileUnderCaps(model), "2^26 entries"); };
  refused(OnnxModel(13, {1, 1, 1, 1})
              .Weight("w", Tensor::Of<float>({1, 1, 1, 1}, {1}))
              .Node("ConvTranspose", {"x", "w"}, "y")
              .Ints("strides", {20'000, 20'000}));

  OnnxModel sparse(13, {1});
  kiln_onnx::SparseTensorProto& zeros = *sparse.Node("Constant", {}, "zeros")
                                             .Attribute("sparse_value", AttributeProto::SPARSE_TENSOR)
                                             .mutable_sparse_tensor();
  zeros.add_dims(500'000'000);
  refused(sparse.Node("Add", {"x", "zeros"}, "y"));

  // Each of these alone is within the limit.
  OnnxModel pads(13, {1});
  pads.Weight("longer", Tensor::Of<int64_t>({2}, {0, (1 << 24) - 1}));
  for (const char* name : {"a", "b", "c", "d", "e"}) pads.Node("Pad", {"x", "longer"}, name).String("mode", "edge");
  refused(pads.Node("Sum", {"a", "b", "c", "d", "e"}, "y"));
}

TEST_CASE("the long axes of an empty tensor take no time") {
  OnnxModel model(13, {1, 500'000'000, 0});
  std::vector<std::string> all;
  for (int i = 0; i < 100; ++i) model.Node("Softmax", {"x"}, all.emplace_back(std::to_string(i)));
  Succeeded(CompileUnderCaps(model.Node("Sum", all, "y")));
}

TEST_CASE("a cycle and a dangling edge are errors") {
  Refused(CompileUnderCaps(OnnxModel(13, {1}).Node("Add", {"x", "y"}, "ring").Node("Relu", {"ring"}, "y")),
          "earlier node gives tensor 'ring'");
  Refused(CompileUnderCaps(OnnxModel(13, {1}).Node("Add", {"x", "nowhere"}, "y")), "nowhere");
}

TEST_CASE("a file beyond the limit is refused unread") {
  const TempDir dir;
  dir.WriteWithHole("huge.onnx", Bytes(1), int64_t{3} << 30, Bytes(1));
  Refused(CompileUnderCaps(dir / "huge.onnx", dir), "2 GiB");
}

}  // namespace kiln::test
