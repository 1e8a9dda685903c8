set(onnx_sources
  onnx/activation_operators.cc onnx/element_types.cc onnx/functions.cc onnx/importer.cc onnx/index_operators.cc
  onnx/math_operators.cc
  onnx/matrix_operators.cc onnx/node.cc onnx/normalization_operators.cc onnx/quantized_operators.cc
  onnx/recurrent_operators.cc onnx/reduction_operators.cc onnx/resize_operators.cc onnx/shape_operators.cc
  onnx/tensors.cc onnx/values.cc onnx/window_operators.cc)
