#include <cmath>

#include <kiln_onnx.pb.h>

#include "kiln/base/file.h"
#include "kiln/import/import.h"
#include "kiln/ir/evaluate.h"
#include "support.h"

namespace kiln::test {
namespace {

using kiln_onnx::AttributeProto;
using kiln_onnx::TensorProto;

// A model with float input "x" and output "y".
class OnnxModel {
 public:
  /// A negative dimension is open, and named "open".
  OnnxModel(int64_t opset, const Shape& input) {
    proto_.add_opset_import()->set_version(opset);
    graph().add_output()->set_name("y");
    kiln_onnx::ValueInfoProto& x = *graph().add_input();
    x.set_name("x");
    auto& type = *x.mutable_type()->mutable_tensor_type();
    type.set_elem_type(TensorProto::FLOAT);
    for (const int64_t size : input) {
      auto& dimension = *type.mutable_shape()->add_dim();
      size < 0 ? dimension.set_dim_param("open") : dimension.set_dim_value(size);
    }
  }

  kiln_onnx::GraphProto& graph() { return *proto_.mutable_graph(); }

  OnnxModel& Node(const std::string& op, const std::vector<std::string>& inputs, const std::string& output) {
    kiln_onnx::NodeProto& node = *graph().add_node();
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(output);
    return *this;
  }

  /// These add to the last node.
  AttributeProto& Attribute(const std::string& name, AttributeProto::AttributeType type) {
    AttributeProto& attribute = *graph().mutable_node()->rbegin()->add_attribute();
    attribute.set_name(name);
    attribute.set_type(type);
    return attribute;
  }
  OnnxModel& Int(const std::string& name, int64_t value) {
    Attribute(name, AttributeProto::INT).set_i(value);
    return *this;
  }
  OnnxModel& Ints(const std::string& name, const std::vector<int64_t>& values) {
    Attribute(name, AttributeProto::INTS).mutable_ints()->Assign(values.begin(), values.end());
    return *this;
  }

  TensorProto& Weight(const std::string& name, TensorProto::DataType type, const Shape& shape) {
    TensorProto& tensor = *graph().add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(type);
    tensor.mutable_dims()->Assign(shape.begin(), shape.end());
    return tensor;
  }

  StatusOr<Graph> Import(const ImportOptions& options = {}) const {
    return ImportModel(AsBytes(proto_.SerializeAsString()), options);
  }
  Tensor Run(const Tensor& x) const { return Must(Evaluate(Must(Import()), {&x, 1}))[0]; }

 private:
  kiln_onnx::ModelProto proto_;
};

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
  ExpectError(OnnxModel(6, {4}).Node("Add", {"x", "x"}, "y").Import(), {"opset 6", "oldest"});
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
  CHECK(InputInfo(Must(image.Import({{{"", {1, 5, 8, 3}}}})))[0] ==
        TensorInfo{"x", {.shape = {1, 5, 8, 3}}, Layout::kNhwc});
}

TEST_CASE("one run lists every ONNX node that is refused, and none that is merely downstream or unused") {
  OnnxModel model(17, {4});
  model.Node("Relu", {"x"}, "a").Int("mystery", 1);
  model.Node("Det", {"x"}, "b\x1b[31m").Node("Relu", {"b\x1b[31m"}, "downstream").Node("Erf", {"downstream"}, "c");
  model.Node("Round", {"x"}, "unused").Node("Relu", {"nowhere"}, "d").Node("Sum", {"a", "c", "d"}, "y");
  ExpectError(model.Import(), {"4 of the model's nodes", "node 'a' (Relu, opset 17): attribute 'mystery'",
                               R"(node 'b\x1b[31m' (Det, opset 17): the operator is not supported)", "node 'c' (Erf",
                               "node 'd' (Relu, opset 17): no input, weight or earlier node gives tensor 'nowhere'"});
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

}  // namespace kiln::test
