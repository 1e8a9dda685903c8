// Reading ONNX files: weights, shapes, functions, branches, cuts and errors.
#include "import/onnx/onnx_model.h"
#include "kiln/base/file.h"

namespace kiln::test {
namespace {

// Makes the nodes of `body`, from "x" to "y", a function in the domain "local".
kiln_onnx::FunctionProto& Define(OnnxModel& model, const std::string& name, OnnxModel& body) {
  kiln_onnx::FunctionProto& function = *model.proto().add_functions();
  function.set_domain("local");
  function.set_name(name);
  function.add_input("x");
  function.add_output("y");
  *function.mutable_node() = body.graph().node();
  return function;
}

OnnxModel& Call(OnnxModel& model, const std::string& name, const std::string& input, const std::string& output) {
  model.Node(name, {input}, output).last().set_domain("local");
  return model;
}

void AddBranch(OnnxModel& model, const std::string& name, OnnxModel& branch) {
  branch.graph().clear_input();
  *model.Attribute(name, AttributeProto::GRAPH).mutable_g() = branch.graph();
}

}  // namespace

TEST_CASE("ONNX shape arithmetic is resolved on import") {
  OnnxModel model(9, {2, 3, 4});
  model.Weight("zero", TensorProto::INT64, {}).add_int64_data(0);
  model.Weight("rest", TensorProto::INT64, {1}).add_int64_data(-1);
  model.Node("Shape", {"x"}, "shape").Node("Gather", {"shape", "zero"}, "batch");
  model.Node("Unsqueeze", {"batch"}, "first").Ints("axes", {0});
  model.Node("Concat", {"first", "rest"}, "target").Int("axis", 0).Node("Reshape", {"x", "target"}, "y");
  const Graph graph = Must(model.Import());
  CHECK(OpsOf(graph) == "reshape");
  CHECK(OutputInfo(graph)[0].type.shape == Shape{2, 12});
}

TEST_CASE("ONNX weights mean the same in every encoding") {
  OnnxModel model(13, {2});
  const std::vector<float> values = {10, 20};
  SECTION("raw") { model.Weight("w", TensorProto::FLOAT, {2}).set_raw_data(values.data(), 8); }
  SECTION("listed, and also named as an input") {
    model.Weight("w", TensorProto::FLOAT, {2}).mutable_float_data()->Assign(values.begin(), values.end());
    model.graph().add_input()->set_name("w");
  }
  SECTION("float16, raw") { model.Weight("w", TensorProto::FLOAT16, {2}).set_raw_data("\x00\x49\x00\x4d", 4); }
  SECTION("bfloat16, listed") {
    TensorProto& weight = model.Weight("w", TensorProto::BFLOAT16, {2});
    for (const int bits : {0x4120, 0x41a0}) weight.add_int32_data(bits);
  }
  SECTION("double") {
    model.Weight("wide", TensorProto::DOUBLE, {2}).mutable_double_data()->Assign(values.begin(), values.end());
    model.Node("Cast", {"wide"}, "w").Int("to", TensorProto::FLOAT);
  }
  SECTION("sparse") {
    model.Weight("w", Floats({2}, {20, 10})).Weight("at", Tensor::Of<int64_t>({2}, {1, 0}));
    kiln_onnx::SparseTensorProto& sparse = *model.graph().add_sparse_initializer();
    *sparse.mutable_values() = model.graph().initializer(0);
    *sparse.mutable_indices() = model.graph().initializer(1);
    sparse.add_dims(2);
    model.graph().clear_initializer();
  }
  SECTION("a Constant node") {
    model.Node("Constant", {}, "w")
        .Attribute("value_floats", AttributeProto::FLOATS)
        .mutable_floats()
        ->Assign(values.begin(), values.end());
  }
  CHECK(model.Node("Sub", {"w", "x"}, "y").Run(Floats({2}, {1, 2})) == Floats({2}, {9, 18}));
}

TEST_CASE("ONNX operators mean what their opset says") {
  const Tensor zeros = Floats({1, 2, 2}, {});
  CHECK(ToVector(OnnxModel(11, {1, 2, 2}).Node("Softmax", {"x"}, "y").Int("axis", 1).Run(zeros))[0] == 0.25);
  CHECK(ToVector(OnnxModel(13, {1, 2, 2}).Node("Softmax", {"x"}, "y").Int("axis", 1).Run(zeros))[0] == 0.5);

  const Tensor x = Floats({4}, {1, 2, 3, 4});
  CHECK(OnnxModel(9, {4}).Node("Slice", {"x"}, "y").Ints("starts", {-3}).Ints("ends", {INT64_MAX}).Run(x) ==
        Floats({3}, {2, 3, 4}));
  CHECK(OnnxModel(9, {4}).Node("Pad", {"x"}, "y").Ints("pads", {0, 1}).Run(x) == Floats({5}, {1, 2, 3, 4, 0}));
  ExpectError(OnnxModel(6, {4}).Node("PRelu", {"x", "x"}, "y").Import(), {"opset 6", "oldest"});
  ExpectError(OnnxModel(6, {4}).Node("Add", {"x", "x"}, "y").Int("broadcast", 1).Import(), {"opset 6", "'broadcast'"});
}

TEST_CASE("an open batch becomes 1 with a note, and any other open dimension is named") {
  OnnxModel batch(13, {-1, 4});
  batch.Node("Relu", {"x"}, "y");
  std::string note;
  CHECK(InputInfo(Must(batch.Import({.on_note = [&](const std::string& message) { note = message; }})))[0].type.shape ==
        Shape{1, 4});
  CHECK_THAT(note, Catch::Contains("'x'") && Catch::Contains("batch"));

  OnnxModel image(13, {1, -1, 8, 3});
  image.Node("Relu", {"x"}, "y");
  ExpectError(image.Import(), {"input 'x'", "dimension 1 ('open')", "--input-shape x="});
  ExpectError(image.Import({{{"z", {1, 8, 8, 3}}}}), {"'z'", "they are 'x'"});
  ExpectError(image.Import({{{"x", {8, 8}}}}), {"rank 4"});
  CHECK(InputInfo(Must(image.Import({{{"", {1, 5, 8, 3}}}})))[0] == TensorInfo{"x", {.shape = {1, 5, 8, 3}}});
}

TEST_CASE("one run lists every ONNX node that is refused, and none that is merely downstream or unused") {
  OnnxModel model(17, {4});
  model.Node("Relu", {"x"}, "a").Int("mystery", 1);
  model.Node("Det", {"x"}, "b\x1b[31m").Node("Relu", {"b\x1b[31m"}, "downstream").Node("Unique", {"downstream"}, "c");
  model.Node("Unique", {"x"}, "unused").Node("Relu", {"nowhere"}, "d").Node("Sum", {"a", "c", "d"}, "y");
  ExpectError(model.Import(), {"4 of the model's nodes", "node 'a' (Relu, opset 17): attribute 'mystery'",
                               R"(node 'b\x1b[31m' (Det, opset 17): the operator is not supported)", "node 'c' (Unique",
                               "node 'd' (Relu, opset 17): no input, weight or earlier node gives tensor 'nowhere'"});
}

TEST_CASE("the advice after a refusal follows its cause") {
  OnnxModel sized(17, {1, -1});
  sized.Weight("w", Random({.shape = {4, 2}})).Node("MatMul", {"x", "w"}, "y");
  const Status wrong_size = sized.Import({.input_shapes = {{"x", {1, 5}}}}).status();
  ExpectError(wrong_size, {"cannot take the size", "choose another"});
  CHECK_THAT(Message(wrong_size), !Catch::Contains("Export"));

  ExpectError(OnnxModel(17, {2, 2}).Node("Det", {"x"}, "y").Import(), {"Export the model without"});
  ExpectError(OnnxModel(17, {2}).Node("Relu", {"nowhere"}, "y").Import(), {"contradicts itself"});
}

TEST_CASE("an ONNX weight with too little data, or with its data elsewhere, is named") {
  OnnxModel model(13, {2});
  TensorProto& weight = model.Weight("w", TensorProto::FLOAT, {1 << 20});
  model.Node("Add", {"x", "w"}, "y");
  ExpectError(model.Import(), {"weight 'w'", "the data has 0"});
  weight.set_data_location(TensorProto::EXTERNAL);
  ExpectError(model.Import(), {"weight 'w'", "another file"});
}

TEST_CASE("an ONNX file cut anywhere is refused") {
  const Bytes file = Must(ReadFile(Demo("model.onnx")));
  Must(ImportModel(file));
  for (size_t size = 0; size < file.size(); size += size < 100 || size + 1100 > file.size() ? 1 : 997) {
    CAPTURE(size);
    REQUIRE_FALSE(ImportModel(ByteView(file).first(size)).ok());
  }
}

TEST_CASE("ONNX external data is read from inside the model's folder, and from nowhere else") {
  const TempDir dir;
  const Bytes data = ToBytes(0.0F, 10.0F, 20.0F);
  dir.Write("model/weights/w.bin", data);
  const std::string outside = dir.Write("model2/w.bin", data);
  std::vector<std::string> escapes = {outside, "../model2/w.bin"};
  if (MakeLink(outside, dir / "model/link.bin")) escapes.emplace_back("link.bin");
  const ImportOptions options{.path = dir / "model/model.onnx"};
  const auto with = [](const std::map<std::string, std::string>& entries) {
    OnnxModel model(13, {2});
    TensorProto& weight = model.Weight("w", TensorProto::FLOAT, {2});
    weight.set_data_location(TensorProto::EXTERNAL);
    for (const auto& [key, value] : entries) {
      weight.add_external_data()->set_key(key);
      weight.mutable_external_data()->rbegin()->set_value(value);
    }
    return model.Node("Add", {"x", "w"}, "y");
  };
  const Tensor x = Floats({2}, {1, 2});
  CHECK(with({{"location", "weights/w.bin"}}).Run(x, options) == Floats({2}, {1, 12}));
  CHECK(with({{"location", "weights/w.bin"}, {"offset", "4"}, {"length", "8"}}).Run(x, options) ==
        Floats({2}, {11, 22}));
  for (const std::string& location : escapes) {
    ExpectError(with({{"location", location}}).Import(options), {"weight 'w'", "outside the model's folder"});
  }
  dir.Write("model/pointer.bin", AsBytes(std::string("version https://git-lfs.github.com/spec/v1\n")));
  ExpectError(with({{"location", "pointer.bin"}, {"length", "8"}}).Import(options), {"git lfs pull"});
  // A Hugging Face cache: both files of a snapshot are links into one folder.
  dir.Write("snapshot/config.json", {});
  if (MakeLink(dir.Write("model2/blob", {}), dir / "snapshot/model.onnx") && MakeLink(outside, dir / "snapshot/w.bin"))
    CHECK(with({{"location", "w.bin"}}).Run(x, {.path = dir / "snapshot/model.onnx"}) == Floats({2}, {1, 12}));
  ExpectError(with({{"location", "gone.bin"}}).Import(options), {"'gone.bin'", "beside the model"});
  CHECK(absl::IsNotFound(with({{"location", "gone.bin"}}).Import(options).status()));
  ExpectError(with({{"location", "weights/w.bin"}}).Import({}), {"by its path"});
  ExpectError(with({{"location", "weights/w.bin"}, {"offset", "8"}}).Import(options), {"truncated"});
  ExpectError(with({{"location", "weights/w.bin"}, {"offset", "-4"}}).Import(options), {"'-4'"});
  ExpectError(with({{"location", "weights/w.bin"}, {"length", "12"}}).Import(options), {"needs 8"});
}

TEST_CASE("ONNX functions are inlined, with the caller's attributes or their own defaults") {
  OnnxModel model(18, {2}), inner(18, {}), outer(18, {});
  inner.Node("LeakyRelu", {"x"}, "y").Attribute("alpha", AttributeProto::FLOAT).set_ref_attr_name("slope");
  Call(outer, "Inner", "x", "y").Attribute("slope", AttributeProto::FLOAT).set_ref_attr_name("amount");
  Define(model, "Outer", outer);
  kiln_onnx::FunctionProto& function = Define(model, "Inner", inner);
  const std::string fallback =
      OnnxModel(18, {}).Node("", {}, "").Float("slope", 0.25F).last().attribute(0).SerializeAsString();
  // Field 11, attribute_proto, which the installed schema may lack.
  REQUIRE(
      function.ParseFromString(function.SerializeAsString() + '\x5a' + static_cast<char>(fallback.size()) + fallback));

  Call(model, "Outer", "x", "half").Float("amount", 0.5F);
  CHECK(Call(model, "Outer", "half", "y").Run(Floats({2}, {-8, 3})) == Floats({2}, {-1, 3}));
}

TEST_CASE("an ONNX function that calls itself is refused") {
  OnnxModel model(18, {2}), body(18, {});
  Define(model, "Again", Call(Call(body, "Again", "x", "once"), "Again", "once", "y"));
  ExpectError(Call(model, "Again", "x", "y").Import(), {"local.Again", "nest over"});
}

TEST_CASE("ONNX's If takes one branch when its condition is known, and chooses at run time when it is not") {
  OnnxModel model(16, {1}), chosen(16, {}), otherwise(16, {});
  model.Weight("two", Floats({1}, {2})).Node("Neg", {"x"}, "outer");
  chosen.Weight("two", Floats({1}, {20})).Node("Mul", {"outer", "two"}, "y");
  const auto finish = [&] {
    model.Node("If", {"condition"}, "y");
    AddBranch(model, "then_branch", chosen);
    AddBranch(model, "else_branch", otherwise);
  };
  SECTION("known") {
    otherwise.Node("NonZero", {"x"}, "y");
    model.Node("Size", {"x"}, "size").Node("Equal", {"size", "size"}, "condition");
    finish();
  }
  SECTION("computed") {
    otherwise.Node("Add", {"outer", "two"}, "y");
    model.Node("Greater", {"x", "two"}, "condition");
    finish();
    CHECK(model.Run(Floats({1}, {-1})) == Floats({1}, {3}));
  }
  CHECK(model.Run(Floats({1}, {3})) == Floats({1}, {-60}));
}

TEST_CASE("the error for an ONNX tail suggests a cut, and the cut works") {
  OnnxModel model(13, {1, 1, 4});
  model.Node("Relu", {"x"}, "features").Node("Neg", {"features"}, "boxes").Node("Abs", {"features"}, "scores");
  model.Node("NonMaxSuppression", {"boxes", "scores"}, "kept").Node("Identity", {"kept"}, "y");
  ExpectError(model.Import(), {"NonMaxSuppression", "--output 'boxes' --output 'scores'"});
  const ImportOptions cut{.outputs = {"boxes", "scores"}};
  CHECK(OutputInfo(Must(model.Import(cut)))[1].name == "scores");
  CHECK(model.Run(Floats({1, 1, 4}, {1, 2, 3, 4}), cut) == Floats({1, 1, 4}, {-1, -2, -3, -4}));
  ExpectError(model.Import({.outputs = {"box"}}), {"--output 'box'", "no tensor"});
}

}  // namespace kiln::test
