// A .caffemodel alone, with its .prototxt, and either as people save them.
#include <cmath>

#include "command.h"
#include "import/caffe/caffe_model.h"
#include "kiln/ir/evaluate.h"

namespace kiln::test::caffe {
namespace {

// y = (x0 + 2 x1 + 10, 3 x0 + 4 x1 + 20)
std::string Dense() {
  return Layer("y", "InnerProduct", {"x"}, {Floats({2, 2}, {1, 2, 3, 4}), Floats({2}, {10, 20})},
               Field(117, Field(1, 2)));
}

constexpr std::string_view kDeployed = R"(name: "net"
input: "x" input_dim: 1 input_dim: 2 input_dim: 1 input_dim: 1
layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }
layer { name: "half" type: "Power" bottom: "y" top: "y" power_param { scale: 0.5 } }  # In place.
)";

Tensor Apply(const StatusOr<Graph>& graph) {
  Must(graph.status());
  const Tensor x = Floats(graph->inputs()[0]->result()->shape(), {1, -1});
  return Must(Evaluate(*graph, {&x, 1})).at(0);
}

StatusOr<Graph> ImportFile(const std::string& path, ImportOptions options = {}) {
  options.path = path;
  return ImportModel(Seed(Must(ReadFile(path))), options);
}

}  // namespace

TEST_CASE("a .caffemodel needs no .prototxt") {
  CHECK(Apply(ImportModel(Seed(AsBytes(Net(Input({1, 2}) + Dense()))))) == Floats({1, 2}, {9, 19}));
}

TEST_CASE("either of Caffe's two files finds the other, and says so") {
  const TempDir dir;
  const std::string weights = dir.WriteText("net.caffemodel", Net(Dense())),
                    text = dir.WriteText("net.prototxt", kDeployed);
  for (const std::string& path : {weights, text, dir.WriteText("deploy.prototxt", kDeployed)}) {
    std::string note;
    CHECK(Apply(ImportFile(path, {.on_note = [&](const std::string& said) { note = said; }})) ==
          Floats({1, 2}, {4.5, 9.5}));
    CHECK_THAT(note, Catch::Contains(path == weights ? "net.prototxt" : "net.caffemodel"));
  }
  dir.WriteText("other.caffemodel", Net(Dense()));
  ExpectError(ImportFile(dir / "deploy.prototxt"), {"no .caffemodel was found", "--prototxt"});
  CHECK(Apply(ImportFile(dir / "other.caffemodel", {.prototxt = dir / "deploy.prototxt"})) ==
        Floats({1, 2}, {4.5, 9.5}));
}

TEST_CASE("a .prototxt may be UTF-16, or have a byte order mark, any line ends and the older layers") {
  const std::string clean(kDeployed);
  std::string utf16 = "\xFF\xFE";
  for (const char letter : clean) utf16 += {letter, '\0'};
  const std::string older = absl::StrReplaceAll(
      clean, {{"layer {", "layers: {"}, {"\"InnerProduct\"", "INNER_PRODUCT"}, {"\"Power\"", "POWER"}});
  const TempDir dir;
  dir.WriteText("net.caffemodel", Net(Dense()));
  for (const std::string& text : {utf16, "\xEF\xBB\xBF" + clean, absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
                                  "# Notes\r" + absl::StrReplaceAll(clean, {{"\n", "\r"}}), older})
    CHECK(Apply(ImportFile(dir.WriteText("net.prototxt", text))) == Floats({1, 2}, {4.5, 9.5}));
}

TEST_CASE("a training snapshot gives what its loss judges, once it is told the input's shape") {
  const std::string file =
      Net(Layer("x", "Data", {}, {}, Field(4, "label")) + Dense() + Layer("accuracy", "Accuracy", {"y", "label"}) +
          Layer("loss", "SoftmaxWithLoss", {"y", "label"}));
  ExpectError(ImportModel(Seed(AsBytes(file))), {"as it was trained", "--input-shape x="});
  const float less = 1 / (1 + std::exp(10.0F));
  ExpectClose(Apply(ImportModel(AsBytes(file), {.input_shapes = {{"x", {1, 2}}}})), Floats({1, 2}, {less, 1 - less}),
              1e-6);
}

TEST_CASE("a snapshot's layer that is only for training is refused, unless inference needs no other") {
  const auto with = [](const std::string& type) {
    return Net(Input({1, 2}) + Dense() + Layer("z", type, {"y"}, {}, Field(8, Field(1, 0))));
  };
  ExpectError(ImportModel(AsBytes(with("TanH"))), {"node 'z'", "only for training", "--prototxt"});
  CHECK(Apply(ImportModel(AsBytes(with("Dropout")))) == Floats({1, 2}, {9, 19}));
}

TEST_CASE("a fault in Caffe's files is named") {
  const auto [from, to, parts] = GENERATE(table<std::string, std::string, std::vector<std::string>>({
      {"num_output: 2", "num_output: 3", {"node 'y'", "weights of 3x2", "has 2x2"}},
      {"num_output: 2", "num_output: two", {"net.prototxt", "line 3", "whole number"}},
      {"name: \"y\"", "name: \"fc\"", {"node 'fc'", "lacks weights"}},
      {"\"Power\"", "\"Python\"", {"node 'half' (Python)", "not supported"}},
      {"top: \"y\" power", "top: \"\" power", {"layer 'half'", "empty"}},
      {"scale: 0.5", "forked: 1", {"node 'half'", "'forked'"}},
      {"0.5 } }", "0.5 }", {"closing brace", "the end"}},
  }));
  const TempDir dir;
  dir.WriteText("net.prototxt", absl::StrReplaceAll(std::string(kDeployed), {{from, to}}));
  ExpectError(ImportFile(dir.WriteText("net.caffemodel", Net(Dense()))), parts);
}

TEST_CASE("Caffe's readers have limits") {
  std::string nested = "layer";
  for (int i = 0; i < 100'000; ++i) nested += " { a";
  ExpectError(ImportModel(AsBytes(nested)), {"nest over 16 deep"});
  ExpectError(ImportModel(AsBytes(Net(Input(Shape(2'000'000, 1))))), {"values beside its weights"});
}

TEST_CASE("a damaged .caffemodel gives an error or a valid graph") {
  const std::string file = Net(Input({1, 2}) + Dense());
  for (size_t i = 0; i < file.size(); ++i) {
    for (const char value : {'\0', '\1', '\x7F', '\x80', '\xFF'}) {
      const StatusOr<Graph> graph = ImportModel(AsBytes(std::string(file).replace(i, 1, 1, value)));
      REQUIRE((graph.ok() ? Verify(*graph).ok() : !absl::IsInternal(graph.status())));
    }
  }
}

}  // namespace kiln::test::caffe
