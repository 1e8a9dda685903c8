// Builds small ONNX models.
#pragma once

#include <kiln_onnx.pb.h>

#include "kiln/import/import.h"
#include "support.h"

namespace kiln::test {

using kiln_onnx::AttributeProto;
using kiln_onnx::TensorProto;

/// A model with input "x" and output "y".
class OnnxModel {
 public:
  /// A negative dimension is open, and named "open".
  OnnxModel(int64_t opset, const Shape& input, TensorProto::DataType element = TensorProto::FLOAT) {
    proto_.add_opset_import()->set_version(opset);
    graph().add_output()->set_name("y");
    kiln_onnx::ValueInfoProto& x = *graph().add_input();
    x.set_name("x");
    auto& type = *x.mutable_type()->mutable_tensor_type();
    type.set_elem_type(element);
    for (const int64_t size : input) {
      auto& dimension = *type.mutable_shape()->add_dim();
      size < 0 ? dimension.set_dim_param("open") : dimension.set_dim_value(size);
    }
  }

  kiln_onnx::ModelProto& proto() { return proto_; }
  kiln_onnx::GraphProto& graph() { return *proto_.mutable_graph(); }

  OnnxModel& Node(const std::string& op, const std::vector<std::string>& inputs, const std::string& output) {
    kiln_onnx::NodeProto& node = *graph().add_node();
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(output);
    return *this;
  }

  /// These add to the last node.
  kiln_onnx::NodeProto& last() { return *graph().mutable_node()->rbegin(); }
  AttributeProto& Attribute(const std::string& name, AttributeProto::AttributeType type) {
    AttributeProto& attribute = *last().add_attribute();
    attribute.set_name(name);
    attribute.set_type(type);
    return attribute;
  }
  OnnxModel& Int(const std::string& name, int64_t value) {
    Attribute(name, AttributeProto::INT).set_i(value);
    return *this;
  }
  OnnxModel& Float(const std::string& name, float value) {
    Attribute(name, AttributeProto::FLOAT).set_f(value);
    return *this;
  }
  OnnxModel& String(const std::string& name, const std::string& value) {
    Attribute(name, AttributeProto::STRING).set_s(value);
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

  OnnxModel& Weight(const std::string& name, const Tensor& value) {
    constexpr TensorProto::DataType kTypes[] = {TensorProto::FLOAT,  TensorProto::UINT8,  TensorProto::INT8,
                                                TensorProto::INT16,  TensorProto::INT32,  TensorProto::INT64,
                                                TensorProto::BOOL,   TensorProto::DOUBLE, TensorProto::UINT16,
                                                TensorProto::UINT32, TensorProto::UINT64};
    Weight(name, kTypes[static_cast<size_t>(value.dtype())], value.shape())
        .set_raw_data(std::string(AsText(value.bytes())));
    return *this;
  }

  StatusOr<Graph> Import(const ImportOptions& options = {}) const {
    return ImportModel(Seed(AsBytes(proto_.SerializeAsString())), options);
  }
  /// Compiles it for the CPU and runs it.
  Tensor Run(const Tensor& x, const ImportOptions& options = {}) const {
    return RunFile(Must(Compile(Must(Import(options)))).bytes, {&x, 1})[0];
  }

 private:
  kiln_onnx::ModelProto proto_;
};

}  // namespace kiln::test
