set(onnx_sources
  onnx/importer.cc onnx/layer_operators.cc onnx/math_operators.cc onnx/node.cc onnx/shape_operators.cc onnx/tensors.cc)
