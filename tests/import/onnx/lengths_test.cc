// Results whose lengths depend on the data. tests/python/test_lengths.py has whole detectors against ONNX Runtime.
#include "generated_source.h"
#include "import/onnx/onnx_model.h"
#include "kiln/data/npy.h"

namespace kiln::test {
namespace {

// The positive elements of x, as `name`.
OnnxModel Positives(const std::string& name) {
  OnnxModel model(17, {6});
  model.Weight("zero", Floats({}, {0})).Node("Greater", {"x", "zero"}, "mask").Node("Compress", {"x", "mask"}, name);
  return model;
}

// x is the scores of three boxes. The first two overlap.
OnnxModel ThreeBoxes() {
  OnnxModel model(17, {1, 1, 3});
  model.Weight("boxes", Floats({1, 3, 4}, {0, 0, 1, 1, 0, 0, 1, 1.1, 2, 2, 3, 3}))
      .Weight("most", Tensor::Of<int64_t>({1}, {100}))
      .Weight("iou", Floats({1}, {0.5}))
      .Weight("least", Floats({1}, {0.2}))
      .Node("NonMaxSuppression", {"boxes", "x", "most", "iou", "least"}, "y");
  return model;
}

}  // namespace

TEST_CASE("an output of open length has a capacity, a count and zeros beyond that") {
  const Artifact artifact = Must(Compile(Must(Positives("y").Import())));
  const NetInfo info = Must(Program::Load(artifact.bytes)).info();
  REQUIRE(info.outputs.size() == 2);
  CHECK((info.outputs[0].count == "y_count" && info.outputs[1].name == "y_count"));

  Session session = Must(Must(Program::Load(artifact.bytes)).CreateSession());
  const auto run = [&](const std::vector<float>& x) { return Must(session.Run(std::vector{Floats({6}, x)})); };
  CHECK(run({1, 2, 3, 4, 5, 6})[1] == Tensor::Of<int32_t>({1}, {6}));
  const std::vector<Tensor> some = run({-1, 2, -3, 4, -5, -6});
  CHECK(some == std::vector{Floats({6}, {2, 4, 0, 0, 0, 0}), Tensor::Of<int32_t>({1}, {2})});
  CHECK(UsedParts(info.outputs, some)[0] == Floats({2}, {2, 4}));
  CHECK(UsedParts(info.outputs, run({0, 0, 0, 0, 0, 0}))[0].shape() == Shape{0});
}

TEST_CASE("what follows an open length sees only the used part") {
  const Tensor x = Floats({6}, {-1, 2, -3, 4, -5, 3});
  CHECK(ToVector(Positives("p").Node("ReduceMin", {"p"}, "y").Run(x)) == std::vector<float>{2});
  CHECK(ToVector(Positives("p").Node("ReduceMean", {"p"}, "y").Run(x)) == std::vector<float>{3});
  CHECK(Positives("p").Node("Shape", {"p"}, "y").Run(x) == Tensor::Of<int64_t>({1}, {3}));
  CHECK(ToVector(Positives("p").Node("Concat", {"p", "p"}, "y").Int("axis", 0).Run(x)) ==
        std::vector<float>{2, 4, 3, 2, 4, 3, 0, 0, 0, 0, 0, 0});
  CHECK(ToVector(Positives("p").Node("Cos", {"p"}, "y").Run(x)).back() == 0);
}

TEST_CASE("an operator that would mix in the unused part is refused") {
  ExpectError(Positives("p").Node("LpNormalization", {"p"}, "y").Import(), {"LpNormalization", "depends on the data"});
}

TEST_CASE("suppression gives the same boxes from a program and from source") {
  const Graph graph = Must(ThreeBoxes().Import());
  const Artifact artifact = Must(Compile(graph.Clone()));
  GeneratedSource source(graph, {.format = "cpp"});
  const auto expect = [&](const std::vector<float>& scores, const std::vector<int64_t>& rows) {
    const std::vector<Tensor> x = {Floats({1, 1, 3}, scores)}, outputs = RunFile(artifact.bytes, x);
    CHECK(UsedParts(artifact.info.outputs, outputs)[0] == Tensor::Of({std::ssize(rows) / 3, 3}, rows));
    CHECK(source.Run(x) == outputs);
  };
  expect({0.5, 0.6, 0.9}, {0, 0, 2, 0, 0, 1});
  expect({0.5, 0.1, 0.2}, {0, 0, 0});
  expect({0.1, 0.1, 0.1}, {});
}

TEST_CASE("a kmodel leaves suppression to its tail, even inside a branch") {
  const TempDir dir;
  OnnxModel model = ThreeBoxes();
  kiln_onnx::NodeProto suppression = model.last();
  suppression.set_input(1, "scores");
  suppression.set_output(0, "kept");
  model.graph().clear_node();
  model.Node("Sigmoid", {"x"}, "scores")
      .Node("ReduceMax", {"scores"}, "best")
      .Node("Greater", {"best", "least"}, "any");
  model.Weight("none", Tensor::Of<int64_t>({1, 3}, {-1, -1, -1})).Node("If", {"any"}, "y");
  kiln_onnx::GraphProto& then = *model.Attribute("then_branch", AttributeProto::GRAPH).mutable_g();
  *then.add_node() = suppression;
  then.add_output()->set_name("kept");
  model.Attribute("else_branch", AttributeProto::GRAPH).mutable_g()->add_output()->set_name("none");

  const std::string source = dir.WriteText("m.onnx", model.proto().SerializeAsString());
  Succeeds({"compile", source, "-o", dir / "m.kmodel"});
  const auto rows = [&](const std::vector<float>& logits) {
    return Ask({"run", dir / "m.kmodel", dir.Write("x.npy", ToNpy(Floats({1, 1, 3}, logits)))})["outputs"][0]["values"];
  };
  CHECK(rows({-9, -9, -9}) == Json{-1, -1, -1});
  CHECK(rows({1, 2, 3}) == Json{0, 0, 2, 0, 0, 1});
  Succeeds({"compare", source, dir / "m.kmodel", dir / "x.npy"});
}

TEST_CASE("kiln run's JSON has the values that float32 cannot hold") {
  const TempDir dir;
  const auto [element, x, text] = GENERATE(table<TensorProto::DataType, Tensor, std::string>({
      {TensorProto::INT32, Tensor::Of<int32_t>({1}, {16'777'217}), "[16777217]"},
      {TensorProto::UINT64, Tensor::Of<uint64_t>({1}, {UINT64_MAX}), "[18446744073709551615]"},
      {TensorProto::DOUBLE, Tensor::Of<double>({2}, {0.1, 1e300}), "[0.1,1e+300]"},
  }));
  const std::string model = OnnxModel(17, x.shape(), element).Node("Identity", {"x"}, "y").proto().SerializeAsString();
  CHECK(Ask({"run", dir.WriteText("m.onnx", model), dir.Write("x.npy", ToNpy(x))})["outputs"][0]["values"].dump() ==
        text);
}

TEST_CASE("kiln run shows and writes only the used part of one sample") {
  const TempDir dir;
  const std::string model = dir.WriteText("m.onnx", Positives("y").proto().SerializeAsString());
  const std::string x = dir.Write("x.npy", ToNpy(Floats({6}, {-1, 2, -3, 4, -5, -6})));
  const Json shown = Ask({"run", model, x, "-o", dir / "out"});
  CHECK(shown["outputs"][0]["values"] == Json{2, 4});
  CHECK(Must(ParseNpy(Must(ReadFile(dir / "out/output_0.npy")))) == Floats({2}, {2, 4}));
}

}  // namespace kiln::test
