#include "import/tflite/tflite_model.h"

namespace kiln::test {
namespace {

// "negate" is the first subgraph, and "square" the second.
TfliteModel TwoSignatures() {
  TfliteModel model({2});
  const int square = model.Add(schema::BuiltinOperator::SQUARE, {0});
  model.AddSignature("square", model.EndSubgraph(), "base", "power", square);
  model.AddSignature("negate", 0, "plus", "minus", model.Add(schema::BuiltinOperator::NEG, {0}));
  return model;
}

}  // namespace

TEST_CASE("leaving out a TFLite signature is said, unless another was chosen") {
  std::string note;
  ImportOptions options{.on_note = [&](const std::string& said) { note = said; }};
  const Tensor x = Floats({2}, {2, 3});
  CHECK(TwoSignatures().Run(x, options) == Floats({2}, {-2, -3}));
  CHECK_THAT(std::exchange(note, ""), Catch::Contains("leaving out 'square'; --signature"));

  options.signature = "square";
  CHECK(TwoSignatures().Run(x, options) == Floats({2}, {4, 9}));
  CHECK(note.empty());
  const NetInfo info = Must(Compile(TwoSignatures().Import(options))).info;
  CHECK((info.inputs[0].name == "base" && info.outputs[0].name == "power"));

  ExpectError(ImportModel(TwoSignatures().File(), {.signature = "cube"}), {"'cube'", "'square', 'negate'"});
}

TEST_CASE("options take a signature's names as well as the tensors' own") {
  const auto shape_with = [](const std::string& input, const std::string& output) {
    TfliteModel model({-1});
    model.AddSignature("serving_default", 0, "plus", "minus", model.Add(schema::BuiltinOperator::NEG, {0}));
    return Must(CompileModel(model.File(), Options({{"input-shape", input + "=5"}, {"output", output}})))
        .info.outputs[0]
        .type.shape;
  };
  CHECK(shape_with("plus", "minus") == Shape{5});
  CHECK(shape_with("t0", "t1") == Shape{5});
}

TEST_CASE("one tensor that is two outputs of a signature has both names") {
  TfliteModel model({2});
  model.AddSignature("twice", 0, "x", "a", model.Add(schema::BuiltinOperator::NEG, {0}), "b");
  const NetInfo info = Must(Compile(model.Import({.signature = "twice"}))).info;
  REQUIRE(info.outputs.size() == 2);
  CHECK((info.outputs[0].name == "a" && info.outputs[1].name == "b"));
}

}  // namespace kiln::test
