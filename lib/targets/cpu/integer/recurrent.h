// What the integer LSTM and SVDF share. Each requantises several times within a time step, so each is one op that sees
// stored values.
#pragma once

#include <algorithm>

#include "kernels/common/fixed_point_matrix.h"
#include "targets/cpu/integer/integer.h"

namespace kiln::cpu {

inline bool IsStoredAs(const TensorType& type, DType dtype) { return type.has_one_scale() && type.dtype == dtype; }
inline bool IsSymmetric(const TensorType& type) {
  return type.quantization && type.quantization->axis == 0 &&
         std::ranges::count(type.quantization->zero_points, 0) == std::ssize(type.quantization->zero_points);
}
inline bool IsSignedMatrix(const TensorType& type) {
  return type.dtype == DType::kInt8 && type.rank() == 2 && IsSymmetric(type) &&
         type.shape[1] <= kernels::kMaxQuantizedDepth;
}

inline kernels::FixedPointMatrix MatrixOf(const Value* weights, kernels::CoreKind core) {
  return {core, Narrow(weights->shape()[0]), Narrow(weights->shape()[1])};
}

inline Value* SkipReshape(Value* value) {
  const NodeRef<Reshape> reshape = Producer<Reshape>(value);
  return reshape && reshape.input()->type().quantization == value->type().quantization ? reshape.input() : value;
}

/// A converter for an op whose operands 1 to `count` must be constants.
template <class T>
RegisteredConverter WithConstants(size_t count, StatusOr<Layer> (*convert)(NodeRef<T>, kernels::CoreKind),
                                  kernels::CoreKind core) {
  const auto are_constants = [count](NodeRef<T> layer) {
    return std::ranges::count(layer.node().inputs().subspan(1, count), nullptr, &Value::constant) == 0;
  };
  return MakeRegisteredConverter(kCpu, Converter<T>{.limits = {{kConstantWeights, are_constants}},
                                                    .convert = [=](NodeRef<T> layer) { return convert(layer, core); }});
}

}  // namespace kiln::cpu
